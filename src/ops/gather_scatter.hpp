// The three ways to go through an index along one axis, with their gradients. All indexing is
// built on them, and checks its own arguments first.
//
// `index` has x's rank, and off `axis` each of its sizes is x's or one. So it names a selection of
// x's shape, but for its own size along `axis`. A source broadcasts to the selection. Names of
// operations are literals.
#pragma once

#include <cstdint>
#include <string_view>

#include <tenslet/ops.hpp>

#include "ir/indexer.hpp"

namespace tenslet::ops {

/// The selection, as a new tensor.
Tensor gather_along(ir::Indexer indexer, const Tensor& x, int axis, const Tensor& index);

/// The same into `result`, whatever its layout, and without a gradient.
void gather_into(ir::Indexer indexer, const Tensor& x, int axis, const Tensor& index,
                 const Tensor& result);

/// x as the source of a Gather or a Resample along `axis`, whose result has this shape.
Tensor as_source(const Tensor& x, int axis, Shape shape);

/// The adjoint of `gather_into`: each element of `result` becomes the sum of the elements of a
/// float source that name it. The source is not empty.
void scatter_into(const Tensor& source, int axis, const Tensor& index, const Tensor& result);

/// Copies x into `result`, of its shape, reversed along `axis`. There is no gradient.
void reverse_into(const Tensor& x, int axis, const Tensor& result);

/// Overwrites the selection with a source of x's dtype. Of repeated indices the last wins.
void write_along(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
                 const Tensor& source);

/// Adds a source to the selection. It has x's dtype, or both are floats.
void add_along(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
               const Tensor& source);

/// A vector as a view of `rank` axes, which runs along `axis`.
Tensor along_axis(const Tensor& vector, int axis, int rank);

/// PyTorch indexes a tensor of no axes as a vector of one element.
inline Tensor at_least_1d(const Tensor& x) { return x.rank() == 0 ? x.unsqueeze(0) : x; }

/// The part of x that an index of its rank reaches: the first elements off `axis`. Throws unless
/// the index is of integers on x's device, and there no larger than x.
Tensor reached_by(std::string_view operation, const Tensor& x, int axis, const Tensor& index);

/// Counts negative indices from the end of an axis of `size`. Those out of range stay as they are.
Tensor from_front(std::string_view operation, const Tensor& index, std::int64_t size);

/// 0, 1, ... in the narrowest dtype for indices that holds them.
Tensor positions(std::int64_t count, Device device);

}  // namespace tenslet::ops
