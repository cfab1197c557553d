// Declares `SCALE`, whose kernel applies `$formula` to each element.
macro_rules! family {
    (|$x:ident| $formula:expr) => {
        use evt::prelude::*;

        #[derive(Clone, Copy, Debug, Default)]
        struct Formula;

        impl Functor<(f32,)> for Formula {
            type Output = f32;

            #[inline(always)]
            fn call(&self, ($x,): (f32,)) -> f32 {
                $formula
            }
        }

        #[epilogue(Scale)]
        pub fn scale(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
            acc.apply(Formula).store(d)
        }

        evt::kernels! { pub SCALE: Scale, inputs = (bf16, bf16), tiles = [(64, 64)] }
    };
}
