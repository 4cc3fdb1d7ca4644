// The planners, one for each family of kernels. Each appends its steps to a plan.
#pragma once

#include "backends/cuda/plan/plan.hpp"

namespace tenslet::cuda {

using Planning = common::Planning<Target, Plan>;

void add_steps(const ir::Map& map, const Planning& planning);
void add_steps(const ir::ForEach& each, const Planning& planning);
void add_steps(const ir::Copy& copy, const Planning& planning);
void add_steps(const ir::Reduce& reduce, const Planning& planning);
void add_steps(const ir::Gather& gather, const Planning& planning);
void add_steps(const ir::Resample& resample, const Planning& planning);
void add_steps(const ir::Scatter& scatter, const Planning& planning);
void add_steps(const ir::IndexedWrite& write, const Planning& planning);
void add_steps(const ir::Sort& sort, const Planning& planning);
void add_steps(const ir::Search& search, const Planning& planning);
void add_steps(const ir::Scan& scan, const Planning& planning);
void add_steps(const ir::Sample& sample, const Planning& planning);
void add_steps(const ir::Matmul& matmul, const Planning& planning);
void add_steps(const ir::QuantizedMatmul& matmul, const Planning& planning);
void add_steps(const ir::Dequantize& dequantize, const Planning& planning);
void add_steps(const ir::Conv& conv, const Planning& planning);
void add_steps(const ir::ConvInputGradient& primitive, const Planning& planning);
void add_steps(const ir::ConvWeightGradient& primitive, const Planning& planning);
void add_steps(const ir::Softmax& softmax, const Planning& planning);
void add_steps(const ir::Norm& norm, const Planning& planning);
void add_steps(const ir::Quantize& quantize, const Planning& planning);
void add_steps(const ir::NormGradient& norm, const Planning& planning);
void add_steps(const ir::CrossEntropy& cross_entropy, const Planning& planning);
void add_steps(const ir::Attention& primitive, const Planning& planning);
void add_steps(const ir::AttentionGradient& primitive, const Planning& planning);
void add_steps(const ir::CachedAttention& primitive, const Planning& planning);
void add_steps(const ir::Resident& primitive, const Planning& planning);

/// For a cross-entropy that wants its gradient: whether one kernel does it well.
bool suits_loss_with_gradient(const ir::Problem& problem, const Target& target);

}  // namespace tenslet::cuda
