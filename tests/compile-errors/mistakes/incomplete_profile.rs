use evt::prelude::*;

/// It forgets `X::PROFILE`.
struct Forgetful<X>(X);

impl<X: Node<Value = f32>> Node for Forgetful<X> {
    type Value = f32;
    const PROFILE: Profile = Profile::of::<Full>();

    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        let x = self.0.visit(site);
        let first = site.across_row(x[0][site.run(32) - 1], math::max);
        x.map(|x| x - first)
    }
}

#[epilogue(Rotated)]
fn rotated(acc: AccFetch, table: Table<f32, 128>, d: Out<f32>) -> impl Epilogue {
    Forgetful(Rope::new(acc, 0, table, Rotary::split_halves(0..128))).store(d)
}

evt::kernels! { ROTATED: Rotated, inputs = (i8, i8) }

fn main() -> Result<(), evt::Error> {
    let (one, table) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[0.0; 128], 1, 128));
    ROTATED.run(&Cpu, one, one, Rotated::new(table, MatMut::new(&mut [0.0], 1, 1)))
}
