//! Softmax cross-entropy: the loss, its gradient and the count of right answers, in one launch.

use warpsmith_device::prelude::*;
use warpsmith_device::{Element, Pod};

use super::loss_scale::scaled;
use crate::storage::{Load, LoadStore, Wide};

pub const THREADS: u32 = 512;
const WARPS: u32 = THREADS / 32;

/// What a block adds to its slot: the loss, the rows classified rightly, and all rows.
pub const TOTALS: usize = 3;

/// Combines the values of each team of threads in a fixed order, and tells all its members. A team
/// is a power of two up to a warp, or the whole block. All the block's threads must call this.
#[inline(always)]
fn across_team<V: Pod, const N: usize>(
    values: [V; N],
    team: u32,
    scratch: Shared<V>,
    combine: impl Fn(V, V) -> V,
) -> [V; N] {
    let across_lanes = |mut values: [V; N], lanes: u32| {
        let mut distance = 1;
        while distance < lanes {
            let other = |own| warp::warp_shuffle_xor(warp::FULL_MASK, own, distance, 32).0;
            values = values.map(|own| combine(own, other(own)));
            distance *= 2;
        }
        values
    };
    let values = across_lanes(values, team.min(32));
    if team != THREADS {
        return values;
    }
    let place = |value: usize, warp: u32| value as u32 * WARPS + warp;
    if warp::lane_id() == 0 {
        (0..N).for_each(|i| scratch.set(place(i, thread::thread_idx_x() / 32), values[i]));
    }
    thread::sync_threads();
    let of_warps = core::array::from_fn(|i| scratch.get(place(i, warp::lane_id() % WARPS)));
    thread::sync_threads();
    across_lanes(of_warps, WARPS)
}

/// A thread's part of the totals that its block adds to its slot.
pub struct Totals {
    slots: Output<f64>,
    own: [f64; TOTALS],
    scratch: Shared<f64>,
}

impl Totals {
    #[inline(always)]
    pub fn open(slots: Output<f64>) -> Self {
        let mut own = [0.0; TOTALS];
        if thread::thread_idx_x() == 0 {
            // SAFETY: only this thread touches the block's slot.
            own = core::array::from_fn(|total| unsafe { slots.read(Self::place(total)) });
        }
        Self { slots, own, scratch: shared_array![f64; TOTALS * WARPS as usize] }
    }

    #[inline(always)]
    fn place(total: usize) -> usize {
        TOTALS * thread::block_idx_x() as usize + total
    }

    /// Scores a team's row, and gives `gradient` each class with its softmax less its target: the
    /// one-hot label, of which the share `smoothing` is spread over all classes. A team without
    /// a row has no label, but must still take part in the shuffles.
    #[inline(always)]
    pub fn add_row<T: GpuFloat>(
        &mut self,
        (team, classes): (u32, u32),
        label: Option<u32>,
        smoothing: T,
        logit: impl Fn(u32) -> T,
        gradient: impl Fn(u32, T),
    ) {
        let (member, scratch) = (thread::thread_idx_x() & (team - 1), self.scratch);
        let mine = || (member..classes).step_by(team.max(1) as usize);

        // With the largest logit taken off, no exponential overflows.
        let largest = mine().map(&logit).fold(T::NEG_INFINITY, T::max);
        let [largest] = across_team([largest], team, scratch.cast(), T::max);
        let power = |class| (logit(class) - largest).fast_exp();
        let (mut sum, mut winner) = (T::ZERO, u32::MAX);
        for class in mine() {
            sum += power(class);
            winner = winner.min(if logit(class) == largest { class } else { u32::MAX });
        }
        let [sum] = across_team([sum], team, scratch.cast(), |a, b| a + b);
        let [winner] = across_team([winner], team, scratch.cast(), u32::min);

        let Some(label) = label else { return };
        let (kept, spread) = (T::ONE - smoothing, smoothing / T::from_u32(classes));
        for class in mine() {
            let mut target = if class == label { kept } else { T::ZERO };
            if smoothing > T::ZERO {
                target += spread;
                self.own[0] += (spread * (largest - logit(class))).to_f64();
            }
            gradient(class, power(class) / sum - target);
        }
        if member == 0 {
            let gap = if label < classes { (largest - logit(label)).to_f64() } else { f64::NAN };
            self.own[0] += sum.ln().to_f64() + kept.to_f64() * gap;
            self.own[1] += f64::from(winner == label);
            self.own[2] += 1.0;
        }
    }

    /// All the block's threads call this.
    #[inline(always)]
    pub fn close(self) {
        let sums = across_team(self.own, THREADS, self.scratch, |a, b| a + b);
        if thread::thread_idx_x() == 0 {
            for total in 0..TOTALS {
                // SAFETY: only this thread touches the block's slot.
                unsafe { self.slots.write(Self::place(total), sums[total]) };
            }
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct LossOptions<T> {
    /// On the gradient: `1 / rows` for that of the mean.
    pub scale: T,
    /// The share of each label that is spread over all classes.
    pub smoothing: T,
}

/// `gradient = scale · (softmax(row) − target)` for each row of `classes` logits.
///
/// Each row gets a `team` of threads: a power of two up to 32, or [`THREADS`]. There may be any
/// number of blocks of [`THREADS`]; each adds [`TOTALS`] numbers to its own slot of `totals`.
#[kernel(threads = THREADS)]
pub fn cross_entropy<T: Element>(
    logits: Input<T>,
    labels: Input<u32>,
    classes_and_team: [u32; 2],
    options: LossOptions<Wide<T>>,
    gradient: Output<T>,
    totals: Output<f64>,
    loss_scale: Input<f32>,
) {
    let (LossOptions { scale, smoothing }, [classes, team]) = (options, classes_and_team);
    let scale = scaled::<T>(scale, loss_scale);
    let (rows, teams) = (labels.len() as u32, THREADS >> team.trailing_zeros());
    let (mut totals, mut first_row) = (Totals::open(totals), thread::block_idx_x() * teams);
    while first_row < rows {
        let row = first_row + (thread::thread_idx_x() >> team.trailing_zeros());
        let start = row.min(rows - 1) * classes;
        totals.add_row(
            (team, classes),
            (row < rows).then(|| labels.get(row)),
            smoothing,
            |class| logits.load(start + class),
            // SAFETY: each class of each row belongs to one thread.
            |class, value| unsafe { gradient.store_vector(start + class, [scale * value]) },
        );
        first_row += thread::grid_dim_x() * teams;
    }
    totals.close();
}
