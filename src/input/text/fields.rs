//! A kmem event's fields, from their printed form.

use super::line::{field, hex};
use crate::kernel::tracepoints::{Payload, Request, ZERO_SIZE_POINTER};
use crate::model::{Context, Kind};
use crate::units::parse_integer;

/// Returns `None` for a free of nothing, and the reason if the fields make no sense.
pub fn parse<'a>(
    event: &str,
    kind: Kind,
    context: Context,
    fields: &'a str,
    by_pointer: bool,
) -> Result<Option<Payload<'a>>, String> {
    if fields.contains("=3D") {
        return Err("it is still encoded for mail, as quoted-printable".to_owned());
    }
    let text = |name: &str| field(fields, name).ok_or_else(|| format!("it has no {name}"));
    let checked = |name: &str, parse: fn(&str) -> Option<u64>| {
        text(name).and_then(|value| {
            parse(value).ok_or_else(|| format!("its {name} is `{}`", value.chars().take(40).collect::<String>()))
        })
    };
    let number = |name: &str| checked(name, parse_integer);
    let medium = |name: &str| number(name).map(|value| u32::try_from(value).unwrap_or(u32::MAX));
    let small = |name: &str| number(name).map(|value| u8::try_from(value).unwrap_or(u8::MAX));
    let mut request = Request { kind, context, kmalloc: event.starts_with("kmalloc"), ..Request::default() };
    let mut address = match kind {
        Kind::SlabAlloc | Kind::SlabFree => checked("ptr", hex)?,
        _ if by_pointer => checked("page", hex)?,
        _ => number("pfn")?,
    };
    match kind {
        Kind::PageFree => request.order = medium("order")?,
        Kind::PageAlloc => {
            (request.order, request.migrate) = (medium("order")?, small("migratetype")?);
            // A failure prints a null page and frame 0, which some machines could really hand out.
            let page = field(fields, "page");
            if page == Some("(null)")
                || (address == 0 && page.is_none_or(|page| hex(page) == Some(0)))
                || address == u64::MAX
            {
                (request.kind, address) = (Kind::PageFailure, 0);
            }
        }
        Kind::Fallback => {
            (request.order, request.migrate) = (medium("alloc_order")?, small("alloc_migratetype")?);
            (request.fallback_order, request.fallback_migrate) =
                (small("fallback_order")?, small("fallback_migratetype")?);
            request.claimed = number("change_ownership").is_ok_and(|claimed| claimed != 0);
        }
        Kind::SlabFree if address <= ZERO_SIZE_POINTER => return Ok(None),
        Kind::SlabFree => {}
        _ => {
            (request.requested_bytes, request.slab_bytes) = (medium("bytes_req")?, medium("bytes_alloc")?);
            request.node = medium("node").ok().filter(|&node| node != u32::MAX);
            if address == 0 {
                request.kind = Kind::SlabFailure;
            }
        }
    }
    let cache = field(fields, "name").filter(|_| matches!(kind, Kind::SlabAlloc | Kind::SlabFree)).unwrap_or_default();
    Ok(Some(Payload { request, address, tid: 0, cache: cache.as_bytes() }))
}
