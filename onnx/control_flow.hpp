// Loop and Scan, given a way to run their bodies.
#pragma once

#include <functional>

#include "operators/operator.hpp"

namespace tenslet::onnx {

using Body = std::function<Values(const Values& inputs)>;

Values run_loop(const Call& call, const Graph& graph, const Body& body);
Values run_scan(const Call& call, const Graph& graph, const Body& body);

}  // namespace tenslet::onnx
