//! Each twin against candle's own module, forward and backward.

mod compare;
mod layers;
mod weights;
