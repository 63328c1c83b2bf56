//! Gives every thread that computes the same floating-point mode.
//!
//! A library in the same process may have set flush-to-zero or another rounding on the calling thread. A result would
//! then depend on which thread happened to compute it.

use std::arch::asm;

/// While this lives, the thread rounds to nearest and keeps subnormal numbers.
pub struct DefaultFloatMode {
    /// The mode to put back, if it was another.
    callers: Option<Mode>,
}

impl DefaultFloatMode {
    /// Sets the mode until the result is dropped.
    #[inline]
    pub fn enter() -> Self {
        let callers = Some(get()).filter(|mode| mode & CONTROL_BITS != DEFAULT);
        if callers.is_some() {
            set(DEFAULT);
        }
        Self { callers }
    }
}

impl Drop for DefaultFloatMode {
    #[inline]
    fn drop(&mut self) {
        if let Some(mode) = self.callers {
            set(mode);
        }
    }
}

cfg_select! {
    target_arch = "x86_64" => {
        /// The MXCSR register. Its lowest six bits only record exceptions.
        type Mode = u32;
        const CONTROL_BITS: Mode = !0x3f;
        const DEFAULT: Mode = 0x1f80;

        #[inline]
        fn get() -> Mode {
            let mut mode = 0;
            // SAFETY: it stores four bytes to `mode`.
            unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
            mode
        }

        fn set(mode: Mode) {
            // SAFETY: it sets the mode that Rust assumes, or puts back the one that the caller was running in.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
        }
    }
    target_arch = "aarch64" => {
        /// The FPCR register.
        type Mode = u64;
        const CONTROL_BITS: Mode = !0;
        const DEFAULT: Mode = 0;

        #[inline]
        fn get() -> Mode {
            let mode;
            // SAFETY: it only reads the register.
            unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
            mode
        }

        fn set(mode: Mode) {
            // SAFETY: it sets the mode that Rust assumes, or puts back the one that the caller was running in.
            unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
        }
    }
    _ => {
        type Mode = u32;
        const CONTROL_BITS: Mode = !0;
        const DEFAULT: Mode = 0;

        fn get() -> Mode {
            DEFAULT
        }

        fn set(_: Mode) {}
    }
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use super::*;
    use crate::{Engine, Plugins};
    use std::hint::black_box;
    use tilerun_model::ensure;

    const FLUSH_TO_ZERO: Mode = if cfg!(target_arch = "x86_64") { 0x8040 } else { 1 << 24 };

    fn keeps_subnormals() -> bool {
        black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits() != 0
    }

    #[test]
    fn tasks_ignore_the_callers_mode_and_leave_it_as_it_was() {
        set(DEFAULT | FLUSH_TO_ZERO);
        let outcome = Engine::new(Plugins::new()).in_parallel(3, 30, |_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            ensure!(keeps_subnormals(), "flushed");
            Ok(())
        });
        let caller_still_flushes = !keeps_subnormals();
        set(DEFAULT);
        assert_eq!((outcome, caller_still_flushes), (Ok(()), true));
    }
}
