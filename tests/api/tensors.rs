//! Views are checked when they are built.

use polyop::{DType, Device, Layout, Result, Tensor, View, ViewMut, memory::Buffer};

use crate::counting;

#[test]
fn a_view_must_lie_in_its_memory() -> Result<()> {
    let values = [0.0_f32; 6];
    assert!(View::new(&values, &[7]).is_err());
    assert!(View::with_layout(&values, Layout::new(&[2, 3], &[4, 1])?).is_err());
    assert!(View::with_layout(&values, Layout::new(&[2, 3], &[-3, 1])?).is_ok());
    assert!(View::with_layout(&values[..0], Layout::new(&[0, 3], &[1000, 1000])?).is_ok());
    Ok(())
}

#[test]
fn a_mutable_view_may_not_overlap_itself() -> Result<()> {
    let mut values = [0.0_f32; 9];
    for strides in [[0, 1], [1, 1], [-2, 1]] {
        assert!(View::with_layout(&values, Layout::new(&[2, 3], &strides)?).is_ok());
        assert_eq!(
            ViewMut::with_layout(&mut values, Layout::new(&[2, 3], &strides)?).unwrap_err().argument(),
            "strides"
        );
    }
    Ok(())
}

#[test]
fn sizes_that_overflow_or_exceed_memory_are_errors() {
    assert!(Layout::contiguous(&[usize::MAX, 2]).is_err());
    assert!(Layout::contiguous(&[0, 1 << 40, 1 << 40]).is_err());
    assert!(Layout::contiguous(&[1; 9]).is_err());
    assert!(Layout::new(&[3], &[isize::MIN]).is_err());
    // Miri stops at an allocation that fails.
    #[cfg(not(miri))]
    assert_eq!(Tensor::zeros(DType::F64, &[1 << 55]).unwrap_err().kind(), polyop::ErrorKind::OutOfMemory);
}

#[test]
fn rearranged_views_see_the_right_elements() -> Result<()> {
    let x = counting(&[2, 3]);
    assert_eq!(x.view().permute(&[1, 0])?.to_vec::<f32>()?, [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    assert_eq!(x.view().flip(1)?.slice(1, 0..3, 2)?.to_vec::<f32>()?, [2.0, 0.0, 5.0, 3.0]);
    assert_eq!(x.view().select(1, 2)?.broadcast_to(&[2, 2])?.to_vec::<f32>()?, [2.0, 5.0, 2.0, 5.0]);
    assert_eq!(x.view().reshape(&[3, 2])?.select(0, 1)?.as_slice::<f32>()?, [2.0, 3.0]);
    assert!(
        x.view().permute(&[0, 0]).is_err()
            && x.view().slice(1, 2..4, 1).is_err()
            && x.view().select(2, 0).is_err()
    );
    assert!(x.view().flip(0)?.as_slice::<f32>().is_err() && x.as_slice::<f64>().is_err());
    Ok(())
}

#[test]
fn what_a_layout_says_of_itself_holds_for_its_offsets() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..crate::or_under_miri(20_000, 100) {
        let (shape, strides): (Vec<_>, Vec<_>) =
            (0..rng.usize(0..4)).map(|_| (rng.usize(0..4), rng.isize(-3..10))).unzip();
        let layout = Layout::new(&shape, &strides)?;
        let mut offsets: Vec<_> = layout.offsets().collect();
        offsets.sort_unstable();
        assert!(offsets.iter().all(|offset| layout.extent().contains(offset)));
        assert!(layout.may_overlap_itself() || offsets.windows(2).all(|pair| pair[0] != pair[1]));
        assert_eq!(layout.is_dense(), offsets.iter().copied().eq(0..layout.len() as isize), "{layout:?}");
        assert!(!layout.is_dense() || layout.to_dense() == layout, "{layout:?}");
    }
    Ok(())
}

#[test]
fn a_buffer_without_an_address_is_found_again_with_an_offset() -> Result<()> {
    struct Opaque;

    // SAFETY: the host never reaches into another device's buffer.
    unsafe impl Buffer for Opaque {
        fn device(&self) -> Device {
            Device::Wgpu(0)
        }

        fn size_in_bytes(&self) -> usize {
            24
        }

        fn address(&self) -> *mut u8 {
            std::ptr::null_mut()
        }
    }

    let tensor = Tensor::from_buffer(Opaque, DType::F32, Layout::contiguous(&[2, 3])?)?;
    let row = tensor.view().select(0, 1)?;
    assert!(row.buffer().is_some_and(|buffer| (buffer as &dyn std::any::Any).is::<Opaque>()));
    assert_eq!(row.as_raw().memory.address().addr(), 12);
    assert!(row.to_vec::<f32>().is_err() && row.as_bytes().is_err());
    Ok(())
}
