use evt::prelude::*;

struct Overwrite(In<f32>);

impl Node for Overwrite {
    type Value = f32;
    const PROFILE: Profile = Profile::of::<Full>();

    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        let x = self.0.visit(site);
        site.store::<In<f32>, f32, f32>(0, &x);
        x
    }
}

fn main() {}
