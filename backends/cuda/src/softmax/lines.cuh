// What softmax and its gradient are told.
#pragma once
#include "include/sweep.cuh"

template <class I>
struct Job {
    I is_log;
};

template <class I>
struct Lines : Job<I>, Sweep<I> {};
