//! The vertices. An *index* is what a step is given; a *position* is one that has been checked and made unsigned.

mod blocks;
mod join;
mod non_zero;
mod positions;
mod scatter;
mod whole_rows;
