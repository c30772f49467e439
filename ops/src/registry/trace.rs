//! `POLYOP_TRACE=1`: one line on standard error for each call.

use std::{io::Write, time::Instant};

use polyop_handle::Result;

use super::switch::Switch;
use crate::{Plan, Problem, Value};

static TRACE: Switch = Switch::new("POLYOP_TRACE", false);

/// Whether calls are traced.
pub fn is_tracing() -> bool {
    TRACE.is_on()
}

/// Does `call`, and prints its line if tracing is on. All but the problem is a comment, so that the line can be pasted.
#[inline]
pub(crate) fn traced(
    plan: &Plan,
    cache: &str,
    values: &mut [Value<'_>],
    call: impl FnOnce(&mut [Value<'_>]) -> Result<()>,
) -> Result<()> {
    let start = TRACE.is_on().then(Instant::now);
    call(values)?;
    start.map_or(Ok(()), |start| print(plan, cache, values, start))
}

#[cold]
fn print(plan: &Plan, cache: &str, values: &[Value<'_>], start: Instant) -> Result<()> {
    let microseconds = start.elapsed().as_secs_f64() * 1e6;
    // Posed again, for this call's scalars.
    let problem = Problem::of(plan.problem().schema(), values)?;
    let (device, index) = (problem.device(), plan.implementation().index());
    let line = format!(
        "{problem} # device={device} implementation={index} cache={cache} time={microseconds:.1}us\n"
    );
    // A closed standard error is no reason to fail the call.
    let _ = std::io::stderr().write_all(line.as_bytes());
    Ok(())
}
