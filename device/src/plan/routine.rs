//! The one launch of a routine.

use super::Step;
use crate::Options;
use crate::call::Call;
use evt_core::__private::{Routine, Target};
use evt_kernels::spec::launch::{
    Order, Params, Placed, Placement, SERVICE_THREADS, Schedule, UNIT, row_threads,
};
use evt_kernels::spec::{Divisor, Problem};

#[derive(Clone, Copy, Debug)]
pub(crate) struct RoutinePlan {
    pub blocks: u32,
    pub target: Target,
}

impl RoutinePlan {
    pub fn new(routine: Routine, problem: &Problem, options: &Options, target: Target) -> Self {
        let threads = match routine {
            Routine::ScaleRows => u64::from(problem.rows) * u64::from(row_threads(problem.cols)),
            Routine::ScaleTiles | Routine::MeasureTiles => {
                u64::from(problem.depth) * u64::from(SERVICE_THREADS)
            }
            Routine::ChooseExperts => u64::from(problem.rows) * 32,
            Routine::GroupByExpert => u64::from(problem.groups + 1) * u64::from(SERVICE_THREADS),
            Routine::CombineExperts => {
                u64::from(problem.rows) * u64::from(problem.cols.div_ceil(UNIT))
            }
        };
        // With more, a thread's number would not fit 31 bits.
        let most = options.max_sms.unwrap_or(u32::MAX).min(1 << 22);
        Self {
            blocks: threads.div_ceil(SERVICE_THREADS.into()).clamp(1, most.into()) as u32,
            target,
        }
    }

    pub fn step(&self, call: &Call) -> Step {
        let order = Order { per_group: Divisor::new(call.problem.cols), ..Order::default() };
        let params = Params {
            problem: call.problem,
            schedule: Schedule { order, ..Schedule::default() },
            operands: call.slots.map(|slot| Placed { slot, placement: Placement::default() }),
        };
        Step::of_service(params, self.blocks)
    }
}
