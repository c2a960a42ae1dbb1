//! Max and average pooling.

use std::hint::select_unpredictable;

use super::epilogue::{self, ELEMENTS_PER_TASK, HostEpilogue};
use super::window::Windows;
use crate::Real;
use crate::epilogue::GenericEpilogue;
use crate::geometry::{Pool, PoolKind, UnevenPool};

/// Stands for the winner of a window that lies wholly in the padding.
const NOWHERE: u32 = u32::MAX;

pub fn forward<T: Real>(pool: &Pool, x: &[T], y: &mut [T]) {
    let (windows, channels) = (Windows::new(pool.height, pool.width), pool.channels);
    let part_len = ELEMENTS_PER_TASK.div_ceil(windows.taps()).next_multiple_of(channels);
    epilogue::in_parts(y, part_len, GenericEpilogue::plain(), &|start, y| {
        let (mut winners, mut sums) = (vec![NOWHERE; channels], vec![0.0; channels]);
        for (pixel, y) in (start / channels..).zip(y.chunks_mut(channels)) {
            match pool.kind {
                PoolKind::Max => maximum(&windows, x, None, pixel, y, &mut winners),
                PoolKind::Average => average(&windows, x, pixel, y, &mut sums),
            }
        }
    });
}

/// A task takes whole images, so that no two add to the same pixel.
pub fn backward<T: Real>(pool: &Pool, x: &[T], dy: &[T], epilogue: HostEpilogue<T>, dx: &mut [T]) {
    let (windows, channels) = (Windows::new(pool.height, pool.width), pool.channels);
    let image_len = windows.inputs_per_image() * channels;
    let taps = T::of(windows.taps() as f64);
    epilogue::in_parts(
        dx,
        ELEMENTS_PER_TASK.next_multiple_of(image_len),
        epilogue,
        &|start, dx| {
            let x = &x[start..];
            let dy =
                dy[start / image_len * windows.outputs_per_image() * channels..].chunks(channels);
            let pixels = dx.len() / image_len * windows.outputs_per_image();
            let (mut winners, mut best) = (vec![NOWHERE; channels], vec![T::zero(); channels]);
            dx.fill(T::zero());
            for (pixel, dy) in (0..pixels).zip(dy) {
                match pool.kind {
                    PoolKind::Max => {
                        maximum(&windows, x, None, pixel, &mut best, &mut winners);
                        for (channel, (&winner, &dy)) in winners.iter().zip(dy).enumerate() {
                            if winner != NOWHERE {
                                dx[winner as usize * channels + channel] += dy;
                            }
                        }
                    }
                    PoolKind::Average => windows.for_each_tap(pixel, |_, source| {
                        let dx = dx[source * channels..].iter_mut();
                        dx.zip(dy).for_each(|(dx, &dy)| *dx += dy / taps);
                    }),
                }
            }
        },
    );
}

/// Both ways, each window shares its values with its inputs. A task takes one image.
pub fn uneven<T: Real>(
    &UnevenPool { batch, channels, bins: [down, across] }: &UnevenPool,
    backward: bool,
    source: &[T],
    epilogue: HostEpilogue<T>,
    out: &mut [T],
) {
    epilogue::in_parts(out, out.len() / batch, epilogue, &|start, out| {
        let source = &source[start / out.len() * (source.len() / batch)..];
        out.fill(T::zero());
        for output in 0..down.outputs * across.outputs {
            let (rows, height) = down.window(output / across.outputs);
            let (columns, width) = across.window(output % across.outputs);
            let divisor = T::of(f64::from(height) * f64::from(width));
            for input in rows.flat_map(|y| columns.clone().map(move |x| y * across.inputs + x)) {
                let (from, to) = if backward { (output, input) } else { (input, output) };
                let values = &source[from as usize * channels..][..channels];
                let sums = out[to as usize * channels..].iter_mut();
                sums.zip(values).for_each(|(sum, &value)| *sum += value / divisor);
            }
        }
    });
}

/// Each channel's largest value and the pixel that holds it: the first of a tie, or the last NaN.
/// The values are first multiplied by their channel's sign, if there are `signs`.
pub fn maximum<T: Real>(
    windows: &Windows,
    x: &[T],
    signs: Option<&[T]>,
    pixel: usize,
    best: &mut [T],
    winners: &mut [u32],
) {
    let channels = best.len();
    best.fill(T::neg_infinity());
    winners.fill(NOWHERE);
    windows.for_each_tap(pixel, |_, source| {
        let values = &x[source * channels..];
        let channels = best.iter_mut().zip(&mut *winners).zip(values).enumerate();
        for (channel, ((best, winner), &value)) in channels {
            let value = signs.map_or(value, |signs| value * signs[channel]);
            let wins = (value > *best) | value.is_nan() | (*winner == NOWHERE);
            *best = select_unpredictable(wins, value, *best);
            *winner = select_unpredictable(wins, source as u32, *winner);
        }
    });
}

/// Sums in `f64`, since a global pool adds a whole image.
fn average<T: Real>(windows: &Windows, x: &[T], pixel: usize, y: &mut [T], sums: &mut [f64]) {
    sums.fill(0.0);
    windows.for_each_tap(pixel, |_, source| {
        let values = &x[source * y.len()..];
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value.widened());
    });
    y.iter_mut().zip(sums).for_each(|(y, sum)| *y = T::of(*sum / windows.taps() as f64));
}
