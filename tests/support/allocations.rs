//! The tests' allocator, which tells what a call has really asked of the system.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// More than any call under test makes. A list that could grow would itself allocate.
const MOST: usize = 16;

thread_local! {
    /// How many zeroed blocks this thread has taken, and the sizes of the first of them.
    static ZEROED: Cell<(usize, [u64; MOST])> = const { Cell::new((0, [0; MOST])) };
}

struct Recording;

#[global_allocator]
static ALLOCATOR: Recording = Recording;

// SAFETY: every call goes on to the system's allocator unchanged, and so does its result.
unsafe impl GlobalAlloc for Recording {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller makes the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller makes the same promises.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller makes the same promises.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let (count, mut sizes) = ZEROED.get();
        if let Some(size) = sizes.get_mut(count) {
            *size = layout.size() as u64;
            ZEROED.set((count + 1, sizes));
        }
        // SAFETY: the caller makes the same promises.
        unsafe { System.alloc_zeroed(layout) }
    }
}

/// A call's result, and the sizes of the zeroed blocks that it allocated on this thread, in order.
pub fn zeroed_by<T>(call: impl FnOnce() -> T) -> (T, Vec<u64>) {
    ZEROED.take();
    let result = call();
    let (count, sizes) = ZEROED.take();
    (result, sizes[..count].into())
}
