//! Software prefetching. The tuples of all other phones come between two tuples of one phone, so
//! its state has always left the CPU cache by the time it is needed.

const CACHE_LINE_BYTES: usize = 64;
/// The `branches` crate numbers cache levels from 0, which is L1.
const L2_CACHE: i32 = 1;

/// Prefetches every cache line that `value` overlaps.
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    let misalignment = start.addr() % CACHE_LINE_BYTES;
    for offset in (0..misalignment + size_of_val(value)).step_by(CACHE_LINE_BYTES) {
        branches::prefetch_read_data::<u8, L2_CACHE>(
            start.wrapping_add(offset).wrapping_sub(misalignment),
        );
    }
}
