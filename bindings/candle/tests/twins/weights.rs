//! Weights that stay and weights that change, and what is refused.

use candle_core::{DType, Device, Module, Tensor, Var};
use candle_nn::{Optimizer, SGD};
use polyop_candle::{Conv2d, Linear};

use crate::compare::{assert_close, seeded};

#[test]
fn an_optimizers_step_is_seen_through_a_var_and_through_a_detached_one() {
    let (x, weight) = (seeded(&[40, 64], 0, 1.0), Var::from_tensor(&seeded(&[48, 64], 1, 1.0)).unwrap());
    let layers = [weight.as_tensor().clone(), weight.as_detached_tensor()].map(|it| Linear::new(it, None));
    let mut optimizer = SGD::new(vec![weight.clone()], 0.01).unwrap();
    for _ in 0..3 {
        let wanted = x.matmul(&weight.t().unwrap()).unwrap();
        for layer in &layers {
            assert_close("the output", &layer.forward(&x).unwrap(), &wanted, 1e-5);
        }
        optimizer.backward_step(&layers[0].forward(&x).unwrap().sqr().unwrap().sum_all().unwrap()).unwrap();
    }
}

#[test]
fn a_change_to_one_element_of_a_var_is_seen() {
    let weight = Var::zeros((48, 64), DType::F32, &Device::Cpu).unwrap();
    let (layer, x) = (Linear::new(weight.as_tensor().clone(), None), seeded(&[40, 64], 0, 1.0));
    layer.forward(&x).unwrap();
    weight
        .set(
            &Tensor::ones((1, 1), DType::F32, &Device::Cpu)
                .unwrap()
                .pad_with_zeros(0, 0, 47)
                .unwrap()
                .pad_with_zeros(1, 1, 62)
                .unwrap(),
        )
        .unwrap();
    assert_close(
        "a column",
        &layer.forward(&x).unwrap().narrow(1, 0, 1).unwrap(),
        &x.narrow(1, 1, 1).unwrap(),
        0.0,
    );
}

#[test]
fn a_fixed_weight_may_be_a_view_and_may_outlive_its_source() {
    let (all, x) = (seeded(&[64, 96], 0, 1.0), seeded(&[40, 32], 1, 1.0));
    let views = [
        all.narrow(0, 32, 32).unwrap().t().unwrap(),
        all.narrow(1, 5, 32).unwrap(),
        all.get(3).unwrap().narrow(0, 0, 32).unwrap().broadcast_left(9).unwrap(),
    ];
    drop(all);
    for weight in views {
        let wanted = x.matmul(&weight.contiguous().unwrap().t().unwrap()).unwrap();
        let layer = Linear::new(weight, None);
        for layer in [layer.clone(), layer] {
            assert_close("the output", &layer.forward(&x).unwrap(), &wanted, 1e-5);
        }
    }
}

#[test]
fn an_empty_batch_gives_an_empty_result() {
    let layer = Conv2d::new(seeded(&[4, 3, 3, 3], 0, 1.0), None, Default::default());
    assert_eq!(
        layer.forward(&seeded(&[2, 3, 8, 8], 1, 1.0).narrow(0, 2, 0).unwrap()).unwrap().dims(),
        [0, 4, 6, 6]
    );
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let layer = Conv2d::new(seeded(&[4, 3, 3, 3], 0, 1.0), None, Default::default());
    let complaint = |x: Tensor| layer.forward(&x).unwrap_err().to_string();
    assert!(
        complaint(seeded(&[1, 5, 8, 8], 1, 1.0)).contains("5 channels"),
        "{}",
        complaint(seeded(&[1, 5, 8, 8], 1, 1.0))
    );
    assert!(
        complaint(seeded(&[1, 3, 8, 8], 1, 1.0).to_dtype(DType::U32).unwrap())
            .contains("unsupported dtype U32")
    );
    assert!(complaint(seeded(&[1, 3, 8, 8], 1, 1.0).to_dtype(DType::F64).unwrap()).contains("f64"));
}
