/* Preloaded, this makes perf_event_open refuse what a kernel older than $OLDER_THAN does not know. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f)
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	struct perf_event_attr *attr = (void *)a;

	if (number == SYS_perf_event_open) {
		double version = atof(getenv("OLDER_THAN"));

		if (attr->cgroup || attr->sample_type & PERF_SAMPLE_CGROUP || (version <= 4.8 && attr->sample_max_stack) ||
		    (version <= 4.1 && attr->use_clockid)) {
			errno = EINVAL;
			return -1;
		}
	}
	return real(number, a, b, c, d, e, f);
}
