//! Views of `ndarray`'s arrays, and back.
#![cfg(feature = "ndarray")]

use ndarray::{Array, ArrayD, s};
use polyop::{ErrorKind, Invoke, View, ViewMut, ops::Add};

#[test]
fn a_call_reads_and_writes_arrays_of_any_strides_where_they_lie() -> polyop::Result<()> {
    let x = Array::from_shape_fn((4, 6), |(row, column)| (10 * row + column) as f32);
    let (a, row) = (x.slice(s![..;-1, 1..;2]).reversed_axes(), x.slice(s![0, ..4]));
    let (b, mut all) = (row.broadcast((3, 4)).unwrap(), Array::<f32, _>::zeros((3, 8)));
    let view = View::try_from(a)?;
    assert_eq!(view.as_array::<f32>()?.as_ptr(), a.as_ptr());
    assert_eq!(view.as_array::<f32>()?, a.into_dyn());

    Add::args(&view, &View::try_from(b)?)
        .out(&mut ViewMut::try_from(all.slice_mut(s![.., ..;-2]))?)
        .call()?;
    assert_eq!(all.slice(s![.., ..;-2]), &a + &b);
    assert_eq!(all.slice(s![.., ..;2]).sum(), 0.0);
    assert_eq!(Add::args(&view, 1.0).run()?.out.as_array::<f32>()?, (&a + 1.0).into_dyn());
    Ok(())
}

#[test]
fn empty_arrays_pass_and_impossible_ones_are_refused() -> polyop::Result<()> {
    let (empty, deep) = (Array::<i64, _>::zeros((3, 0)), ArrayD::<f32>::zeros(vec![1; 9]));
    assert_eq!(View::try_from(empty.view())?.as_array::<i64>()?.shape(), [3, 0]);
    assert_eq!(View::try_from(empty.view())?.as_array::<f64>().unwrap_err().kind(), ErrorKind::Invalid);
    assert!(View::try_from(deep.view()).unwrap_err().to_string().contains("9 dimensions"));
    Ok(())
}
