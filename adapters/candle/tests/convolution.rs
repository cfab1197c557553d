//! candle's images and filters in both orders, against its own convolutions in f64.

use candle_core::{DType, Device, Error, Result, Tensor, Var};
use evt::fusions::ScaledAcc;
use evt::prelude::*;
use evt::view::Host;
use evt_candle::{Borrowed, Output};

evt::kernels! {
    CONVOLUTIONS {
        ScaledAcc<f32>, inputs = (Patches<f32>, f32), tiles = [(64, 64)];
        ScaledAcc<f32>, inputs = (f32, Patches<f32>), tiles = [(64, 64)];
    }
}

fn integers(shape: &[usize]) -> Result<Tensor> {
    let values = (0..shape.iter().product()).map(|at: usize| (at * at % 101 % 9) as f32 - 4.0);
    Tensor::from_vec(values.collect(), shape, &Device::Cpu)
}

fn in_order(tensor: &Tensor, channels_last: bool) -> Result<Tensor> {
    match channels_last {
        true => tensor.permute([0, 2, 3, 1])?.contiguous()?.permute([0, 3, 1, 2]),
        false => tensor.contiguous(),
    }
}

fn output(like: &Tensor, channels_last: bool) -> Result<Output<f32, Host>> {
    match channels_last {
        true => Output::zeros_channels_last(like.dims(), &Device::Cpu),
        false => Output::zeros(like.dims(), &Device::Cpu),
    }
}

fn assert_equal(found: Output<f32, Host>, expected: &Tensor) -> Result<()> {
    let found = found.into_tensor()?.to_dtype(DType::F64)?;
    assert_eq!(found.dims(), expected.dims());
    assert_eq!(found.flatten_all()?.to_vec1::<f64>()?, expected.flatten_all()?.to_vec1::<f64>()?);
    Ok(())
}

#[test]
fn all_passes_in_every_order() -> Result<()> {
    for (images, channels, taps) in [(2, 3, 3), (1, 4, 1), (3, 1, 3)] {
        let (x, w) = (integers(&[images, channels, 7, 9])?, integers(&[5, channels, taps, taps])?);
        let wide = |tensor: &Tensor| Var::from_tensor(&tensor.to_dtype(DType::F64)?);
        let (wide_x, wide_w) = (wide(&x)?, wide(&w)?);
        let y = wide_x.conv2d(&wide_w, 1, 2, 1, 1)?;
        let dy = integers(y.dims())?;
        let gradients = (&y * dy.to_dtype(DType::F64)?)?.sum_all()?.backward()?;
        let [dx, dw] = [&wide_x, &wide_w].map(|leaf| gradients.get(leaf).expect("a gradient"));

        let forward = Convolution::new([7, 9], [taps; 2]).stride([2; 2]).padding([1; 2]);
        for orders in 0..16 {
            let [of_x, of_w, of_dy, of_result] = [1, 2, 4, 8].map(|bit| orders & bit != 0);
            let given = [in_order(&x, of_x)?, in_order(&w, of_w)?, in_order(&dy, of_dy)?];
            let [x, w, dy] = given.each_ref().map(|each| Borrowed::<f32, _>::new(each).unwrap());
            let (x, w, dy) = (x.image()?, w.filter()?, dy.image()?);

            for (a, expected) in [(x.patches(forward), &y), (dy.patches(forward.transposed()), dx)]
            {
                let mut found = output(expected, of_result)?;
                CONVOLUTIONS
                    .run(&Cpu, a, w, ScaledAcc::new(found.image_mut()?))
                    .map_err(Error::wrap)?;
                assert_equal(found, expected)?;
            }
            let mut found = output(dw, true)?;
            let arguments = ScaledAcc::new(found.filter_mut()?);
            CONVOLUTIONS.run(&Cpu, dy.t(), x.patches(forward), arguments).map_err(Error::wrap)?;
            assert_equal(found, dw)?;
        }
    }
    Ok(())
}

#[test]
fn other_ranks_and_strides_are_refused() -> Result<()> {
    let refusal = |tensor: &Tensor| -> Result<String> {
        Ok(Borrowed::<f32, Host>::new(tensor)?.image().err().expect("a refusal").to_string())
    };
    assert!(refusal(&integers(&[4, 4])?)?.contains("of rank 3 to 5, found the shape [4, 4]"));
    let cropped = integers(&[2, 3, 8, 8])?.narrow(3, 1, 5)?;
    assert!(refusal(&cropped)?.contains("contiguous or has its channels last"));
    assert!(Output::<f32, Host>::zeros_channels_last((2, 3), &Device::Cpu).is_err());
    Ok(())
}
