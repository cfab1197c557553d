//! A user's own node on the CPU, which asks for things that it should not.

use super::*;
use evt::__private::Operand;
use evt::view::{MatMut, MatRef};
use evt_device::prelude::*;

type Blocks = PerBlockOut<Full, 128>;

/// Writes each block's sum plus a table's entry for the row, or -1 outside the table.
struct Unruly(AccFetch, Blocks, Table<f32, 1>);

impl Node for Unruly {
    type Value = f32;
    const PROFILE: Profile = Blocks::PROFILE;

    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        let x = self.0.visit(site);
        for index in [0, 1, 2, usize::MAX] {
            // Handles like those that safe code could carry over from another epilogue.
            let stray = In::<f32>::bind(index, site) + PerCol::<f32>::bind(index, site);
            let stray = stray.store(Out::<f32>::bind(index, site));
            stray.reduce(PerColOut::<Sum>::bind(index, site)).visit(site);
            for col in [3, u32::MAX] {
                PerRowListOut::<f32, 8>::bind(index, site).write(site, col, [f32::NAN; 2]);
            }
        }
        assert_eq!([self.2.read(site, -1, 0), self.2.read(site, 0, 1)], [None; 2]);
        let run = site.run(128);
        for first in (0..N).step_by(run) {
            let sums = [0, 1].map(|r| {
                let inside = (first..first + run).filter(|&i| site.has_col(i));
                let entry = self.2.read(site, site.row(r).cast_signed(), 0);
                inside.map(|i| x[r][i]).sum::<f32>() + entry.unwrap_or(-1.0)
            });
            self.1.write(site, first, sums);
        }
        x
    }
}

#[epilogue(BlockSums)]
fn block_sums(acc: AccFetch, sums: PerBlockOut<Full, 128>, table: Table<f32, 1>) -> impl Epilogue {
    Unruly(acc, sums, table)
}

evt::kernels! { SUMS: BlockSums, inputs = (tf32, tf32) }

#[test]
fn a_node_reaches_only_its_own_elements() {
    let (ones, table, mut sums) = ([1.0; 300], [10.0, 20.0], [7.0; 4 * 4]);
    let out = MatMut::new(&mut sums, 3, 3).with_strides(4, 1);
    let arguments = BlockSums::new(out, MatRef::new(&table, 2, 1));
    SUMS.run(&Cpu, input(&ones, 3, 1), input(&ones, 300, 1), arguments).unwrap();
    let row = |entry: f32| [128.0 + entry, 128.0 + entry, 44.0 + entry, 7.0];
    assert_eq!(sums, [row(10.0), row(20.0), row(-1.0), [7.0; 4]].as_flattened());
}
