// The layers of a network, as far as its weights do not show them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <typeindex>
#include <utility>
#include <vector>

#include <tenslet/nn.hpp>

namespace tenslet::models {

using Descendants = std::map<std::string, std::shared_ptr<nn::Module>>;

/// Every module below this one, by its dotted name.
Descendants descendants_of(const nn::Module& module, const std::string& prefix = "");

/// Each one's type, and the options that its result depends on.
using Layers = std::map<std::string, std::pair<std::type_index, std::vector<double>>>;

Layers layers_of(const nn::Module& network);

/// Throws UnsupportedError unless the network has the `expected` layers. Weights of the right
/// shapes would otherwise load, and then give other results than it does.
void require_layers(const nn::Module& network, const Layers& expected);

}  // namespace tenslet::models
