// The ways in which `tenslet embed` prints its result. `vectors` is float32 [texts, dimensions].
#pragma once

#include <tenslet/tensor.hpp>

#include "texts.hpp"

namespace tenslet::cli {

void print_embeddings_json(const Texts& input, const Tensor& vectors);

/// The start of a lone vector, every similarity among a few texts, or the nearest neighbours of the
/// first of many.
void print_similarities(const Texts& input, const Tensor& vectors);

}  // namespace tenslet::cli
