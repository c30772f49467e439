//! Indices that repeat or that are out of range, and the coordinates of resampling.

use polyop::{Device, ErrorKind, InPlace, Invoke, Result, Transfer, View, ops};

use crate::{assert_close, conforms, devices, results};

#[test]
fn more_repeats_than_a_thread_may_loop_over_all_add_up() {
    let line = "index_add self=i64:2 dim=0 index=i64:70000 source=i64:70000";
    for tensors in results(line, |name, _| if name == "self" { 5.0 } else { 1.0 }) {
        assert_eq!(tensors.get("out").unwrap(), [5.0, 70_005.0]);
    }
}

#[test]
fn an_index_out_of_range_is_refused_on_the_cpu_and_reaches_nothing_on_a_gpu() -> Result<()> {
    for &device in devices() {
        for wrong in [3, -4, 1 << 32, i64::MIN] {
            let (mut x, source) = (
                View::new(&[1.0_f32, 2.0, 3.0], &[3])?.to(device)?,
                View::new(&[10.0_f32; 2], &[2])?.to(device)?,
            );
            let index = View::new(&[1_i64, wrong], &[2])?.to(device)?;
            let gathered = ops::Index::args(&x, &[index.view()]).run();
            let scattered = ops::ScatterAdd::args(InPlace(&mut x), 0, &index, &source).call();
            if device == Device::Cpu {
                assert_eq!(
                    [gathered.unwrap_err().kind(), scattered.unwrap_err().kind()],
                    [ErrorKind::IndexOutOfRange; 2]
                );
                assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
            } else {
                assert_eq!(
                    (gathered?.out.to_vec::<f32>()?, scattered.and(x.to_vec::<f32>())?),
                    (vec![2.0, 0.0], vec![1.0, 12.0, 3.0])
                );
            }
        }
    }
    Ok(())
}

#[test]
fn an_index_beyond_one_dimension_does_not_reach_into_the_next_row() -> Result<()> {
    let (x, rows, columns) = (
        View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?,
        View::new(&[0_i64], &[1])?,
        View::new(&[2_i64], &[1])?,
    );
    assert_eq!(ops::Index::args(&x, &[rows, columns]).run().unwrap_err().kind(), ErrorKind::IndexOutOfRange);
    Ok(())
}

/// The coordinate of output 6 is 4 minus one ULP of f64, and adding 1 to it rounds up to 5.
#[test]
fn a_coordinate_just_below_a_whole_number_is_interpolated_between_its_neighbours() {
    for tensors in
        results("upsample_linear1d self=f32:1x1x9 output_size=13 align_corners=false", |_, index| {
            index as f64
        })
    {
        assert_close(&tensors.get("out").unwrap()[6..7], &[4.0], 1e-6);
    }
}

#[test]
fn upsampling_by_two_matches_the_reference_in_short_rows_and_in_several_tiles() {
    conforms("upsample_nearest2d self=f32:2x3x5x3 output_size=3,6", 1);
    conforms("upsample_nearest2d self=f32:1x2x5x1501 output_size=10,3002", 1);
}
