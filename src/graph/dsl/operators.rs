//! Rust's arithmetic operators on tensors.

use std::iter::Sum;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Graph, Operand, Tensor};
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

/// Adds the tensors in order. A sum of none is a mistake, since it has no graph.
impl Sum for Tensor<'_> {
    #[track_caller]
    fn sum<I: Iterator<Item = Self>>(mut terms: I) -> Self {
        let Some(mut sum) = terms.next() else {
            // The graph that uses this tensor takes the mistake over.
            let graph: &Graph = Box::leak(Box::default());
            return graph.mistake("this uses a sum of no tensors; start it with zeros".into());
        };
        for term in terms {
            sum = sum + term;
        }
        sum
    }
}
