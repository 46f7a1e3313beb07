/*
 * Misbehaves in known amounts, for guests only. Write a job's name to
 * /sys/module/<name>/parameters/run. What it leaks stays leaked after it is unloaded.
 */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/timer.h>
#include <linux/vmalloc.h>
#include <linux/workqueue.h>

/* Keeps each function, and its own frame, in the stacks. */
#define JOB noinline __attribute__((optimize("no-optimize-sibling-calls")))

static struct page *held[4096];
static struct timer_list timer;
static void *volatile sink;

static JOB void probe_leak(void)
{
	for (int i = 0; i < 300; i++)
		sink = alloc_pages(GFP_KERNEL, 0);
	for (int i = 0; i < 25; i++)
		sink = alloc_pages(GFP_KERNEL | __GFP_COMP, 2);
}

/* 20 blocks of 8 pages, each of which keeps 3. */
static JOB void probe_split(void)
{
	for (int i = 0; i < 20; i++) {
		struct page *block = alloc_pages(GFP_KERNEL, 3);

		split_page(block, 3);
		for (int page = 0; page < 8; page++)
			if (page != 1 && page != 4 && page != 6)
				__free_page(block + page);
	}
}

/* The DMA zone has room for at most three such blocks. Exactly 5 requests fail. */
static JOB void probe_fail(void)
{
	int got = 0;

	for (int failures = 0; failures < 5;) {
		held[got] = alloc_pages(__GFP_DMA | __GFP_NOWARN | __GFP_NOMEMALLOC, 10);
		if (held[got])
			got++;
		else
			failures++;
	}
	while (got--)
		__free_pages(held[got], 10);
}

static JOB long probe_take(void *unused)
{
	for (int i = 0; i < 200; i++)
		held[i] = alloc_pages(GFP_KERNEL, 0);
	return 0;
}

static JOB long probe_give_back(void *unused)
{
	for (int i = 0; i < 200; i++)
		__free_page(held[i]);
	return 0;
}

static JOB void probe_leak_objects(void)
{
	for (int i = 0; i < 100; i++)
		sink = kmalloc(200, GFP_KERNEL);
}

static JOB void probe_leak_vmalloc(void)
{
	for (int i = 0; i < 6; i++)
		sink = vmalloc(1 << 19);
}

/* 8 MiB that stay. */
static JOB void probe_fill_pool(void)
{
	for (int i = 0; i < 2048; i++)
		sink = alloc_pages(GFP_KERNEL, 0);
}

/* Takes 128 MiB, enough to need movable pageblocks, and keeps one page in 512. */
static JOB void probe_scatter(void)
{
	struct page *page, *next;
	LIST_HEAD(pages);

	for (int i = 0; i < 32768; i++) {
		page = alloc_pages(GFP_KERNEL, 0);
		if (page && page_to_pfn(page) % 512)
			list_add(&page->lru, &pages);
	}
	list_for_each_entry_safe(page, next, &pages, lru)
		__free_page(page);
}

/* The slow leak: a page every 50 ms, from a soft interrupt. */
static JOB void probe_drip(struct timer_list *unused)
{
	sink = alloc_pages(GFP_ATOMIC, 0);
	mod_timer(&timer, jiffies + msecs_to_jiffies(50));
}

static int probe_run(const char *job, const struct kernel_param *unused)
{
	if (sysfs_streq(job, "known")) {
		probe_leak();
		probe_split();
		probe_fail();
		probe_leak_objects();
		work_on_cpu(0, probe_take, NULL);
		work_on_cpu(1, probe_give_back, NULL);
	} else if (sysfs_streq(job, "leak")) {
		probe_leak();
	} else if (sysfs_streq(job, "take")) {
		probe_take(NULL);
	} else if (sysfs_streq(job, "give-back")) {
		probe_give_back(NULL);
	} else if (sysfs_streq(job, "fail")) {
		probe_fail();
	} else if (sysfs_streq(job, "vmalloc")) {
		probe_leak_vmalloc();
	} else if (sysfs_streq(job, "pool")) {
		probe_fill_pool();
	} else if (sysfs_streq(job, "scatter")) {
		probe_scatter();
	} else if (sysfs_streq(job, "drip")) {
		mod_timer(&timer, jiffies);
	} else {
		return -EINVAL;
	}
	return 0;
}

static const struct kernel_param_ops probe_ops = { .set = probe_run };
module_param_cb(run, &probe_ops, NULL, 0200);

static bool refuse;
module_param(refuse, bool, 0);

/* Leaks 10 pages from code that is discarded at once. */
static JOB int __init probe_init(void)
{
	timer_setup(&timer, probe_drip, 0);
	for (int i = 0; i < 10; i++)
		sink = alloc_pages(GFP_KERNEL, 0);
	return refuse ? -EPERM : 0;
}

static void __exit probe_exit(void)
{
	timer_delete_sync(&timer);
}

module_init(probe_init);
module_exit(probe_exit);
/* The kernel offers work_on_cpu only to modules that say this. */
MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("Known allocations for kmem's tests");
