//! Rust's arithmetic operators on tensors.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Operand, Tensor};
use crate::graph::Arithmetic;

macro_rules! operators {
    ($($operator:ident $method:ident),+) => {$(
        impl<'g, T: Operand<'g>> $operator<T> for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                self.map(Arithmetic::$operator, &[other.into_tensor(self.graph)])
            }
        }

        impl<'g> $operator<Tensor<'g>> for f32 {
            type Output = Tensor<'g>;

            #[track_caller]
            fn $method(self, other: Tensor<'g>) -> Tensor<'g> {
                other.graph.scalar(self).$method(other)
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.map(Arithmetic::Neg, &[])
    }
}
