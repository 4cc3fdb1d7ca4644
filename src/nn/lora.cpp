// Adding, reading and merging LoRA adapters. A Projection applies them.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include <tenslet/lora.hpp>
#include <tenslet/lora_dropout.hpp>
#include <tenslet/stored_layers.hpp>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "nn/initial.hpp"
#include "nn/projection.hpp"

namespace tenslet::nn {
namespace {

constexpr std::string_view weight_suffix = "weight";

/// A linear layer, and where it is in the tree.
struct Site {
  Projection layer;
  Module owner;
  /// Of its members' names: in the owner, and in the tree's state_dict.
  std::string prefix;
  std::string path;
  std::vector<StoredLayer> parts;

  Tensor a() const { return owner.find_parameter(prefix + lora_a_name); }
  Tensor b() const { return owner.find_parameter(prefix + lora_b_name); }
  Tensor scales() const { return owner.find_buffer(prefix + lora_scale_name); }
  Tensor dropout() const { return owner.find_buffer(prefix + lora_dropout_name); }
};

/// A module, with the start of its members' names.
using Ancestor = std::pair<const Module*, std::string>;

/// The modules that a tensor of the state_dict lies in, from the root on.
std::vector<Ancestor> ancestors_of(const Module& root, const std::string& name) {
  std::vector<Ancestor> found{{&root, ""}};
  for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const std::size_t start = found.back().second.size();
    if (const auto child = found.back().first->find_module(name.substr(start, dot - start))) {
      found.emplace_back(child.get(), name.substr(0, dot + 1));
    }
  }
  return found;
}

std::vector<StoredLayer> parts_of(const std::vector<Ancestor>& ancestors, const std::string& weight,
                                  const Shape& shape) {
  for (const auto& [module, start] : ancestors) {
    const auto* model = dynamic_cast<const StoredLayers*>(module);
    if (model == nullptr) continue;
    std::vector<StoredLayer> parts = model->stored_layers(weight.substr(start.size()), shape);
    for (StoredLayer& part : parts) part.name.insert(0, start);
    return parts;
  }
  const std::size_t length = weight.size() - weight_suffix.size();
  return {{.name = weight.substr(0, length > 0 ? length - 1 : 0), .outputs = shape[0]}};
}

/// Each layer once.
std::vector<Site> sites_of(const Module& module) {
  std::vector<Site> sites;
  std::set<const Tensor*> seen;
  for (const auto& [weight, layer] : module.projections()) {
    if (!seen.insert(&layer.weight()).second) continue;
    const std::vector<Ancestor> ancestors = ancestors_of(module, weight);
    const std::string path = weight.substr(0, weight.size() - weight_suffix.size());
    sites.push_back({layer, *ancestors.back().first, path.substr(ancestors.back().second.size()),
                     path, parts_of(ancestors, weight, layer.shape())});
  }
  return sites;
}

std::vector<Site> adapted_sites_of(const Module& module) {
  std::vector<Site> sites = sites_of(module);
  std::erase_if(sites, [](const Site& site) { return !site.a().defined(); });
  return sites;
}

void require_no_trace(std::string_view operation) {
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "{}: a compiled function cannot change a module so; do it outside",
                            operation);
}

/// The last parts of the layers' names, for a message.
std::string kinds_of(const std::vector<Site>& sites) {
  std::set<std::string> kinds;
  for (const Site& site : sites) {
    for (const StoredLayer& part : site.parts) {
      kinds.insert(part.name.substr(part.name.rfind('.') + 1));
    }
  }
  std::string list;
  for (const std::string& kind : kinds) list.append(list.empty() ? "" : ", ").append(kind);
  return list.empty() ? "none" : list;
}

/// What a layer registers. `a` is undefined if it has no adapter.
struct Packed {
  Tensor a;
  Tensor b;
  Tensor scales;
};

Packed pack(const Site& site, const LoraAdapters& adapters) {
  const Shape shape = site.layer.shape();
  const Device device = site.layer.weight().device();
  std::vector<std::pair<std::int64_t, const LoraAdapter*>> found;
  std::int64_t row = 0;
  for (const StoredLayer& part : site.parts) {
    if (const auto entry = adapters.find(part.name); entry != adapters.end()) {
      const LoraAdapter& adapter = entry->second;
      const Tensor& first = found.empty() ? adapter.a : found.front().second->a;
      const std::int64_t rank = first.rank() == 2 ? first.size(0) : 0;
      require(rank > 0 && adapter.a.shape() == Shape{rank, shape[1]} &&
                  adapter.b.shape() == Shape{part.outputs, rank},
              "LoRA: {} needs A [rank, {}] and B [{}, rank], with one rank for all that share its "
              "layer, but got {} and {}",
              part.name, shape[1], part.outputs, adapter.a.shape(), adapter.b.shape());
      require(std::isfinite(adapter.scale) && adapter.scale > 0,
              "LoRA: the scale of {} must be finite and positive, but is {}", part.name,
              adapter.scale);
      found.emplace_back(row, &adapter);
    }
    row += part.outputs;
  }
  if (found.empty()) return {};

  const std::int64_t rank = found.front().second->a.size(0);
  const std::int64_t count = std::ssize(found);
  Packed packed{.a = empty({count * rank, shape[1]}, float32, device),
                .b = zeros({shape[0], rank}, float32, device)};
  std::vector<float> scales(shape[0] * count);
  for (std::int64_t at = 0; at < count; ++at) {
    const auto [first, adapter] = found[at];
    const std::int64_t last = first + adapter->b.size(0);
    packed.a.slice(0, at * rank, (at + 1) * rank).copy_(adapter->a.detach());
    packed.b.slice(0, first, last).copy_(adapter->b.detach());
    for (row = first; row < last; ++row) {
      scales[row * count + at] = static_cast<float>(adapter->scale);
    }
  }
  packed.scales = tensor(scales, Shape{shape[0], count}, device);
  return packed;
}

}  // namespace

void add_lora(Module& module, const LoraOptions& options) {
  require_no_trace("add_lora");
  require_positive("add_lora", "rank", options.rank);
  require(std::isfinite(options.alpha) && options.alpha > 0,
          "add_lora: alpha must be finite and positive, but is {}", options.alpha);
  const std::vector<Site> sites = sites_of(module);
  const TiedWeights tied(module);
  std::set<std::string> unused(options.targets.begin(), options.targets.end());
  const auto is_target = [&](const Site& site, const StoredLayer& part) {
    if (options.targets.empty()) return !part.is_head && !tied.contains(site.layer.weight());
    bool is_named = false;
    for (const std::string& target : options.targets) {
      if (part.name != target && !part.name.ends_with("." + target)) continue;
      unused.erase(target);
      is_named = true;
    }
    return is_named;
  };

  LoraAdapters adapters;
  for (const Site& site : sites) {
    const std::int64_t in = site.layer.shape()[1];
    const Init init{.device = site.layer.weight().device()};
    for (const StoredLayer& part : site.parts) {
      if (!is_target(site, part)) continue;
      adapters[part.name] = {.a = initial_uniform({options.rank, in}, 1 / std::sqrt(in), init),
                             .b = initial_constant({part.outputs, options.rank}, 0, init),
                             .scale = options.alpha / static_cast<double>(options.rank)};
    }
  }
  if (!unused.empty()) {
    fail<ArgumentError>("add_lora: no linear layer is called '{}'. The module has: {}",
                        *unused.begin(), kinds_of(sites));
  }
  set_lora(module, adapters);
}

void set_lora(Module& module, const LoraAdapters& adapters) {
  require_no_trace("set_lora");
  require(!adapters.empty(), "LoRA: there is no linear layer to adapt");
  std::vector<Site> sites = sites_of(module);
  std::set<std::string> names;
  std::vector<Packed> packed;
  for (const Site& site : sites) {
    require(!site.a().defined(), "LoRA: {} has an adapter already; merge it first",
            site.parts.front().name);
    for (const StoredLayer& part : site.parts) names.insert(part.name);
    packed.push_back(pack(site, adapters));
  }
  for (const auto& [name, adapter] : adapters) {
    require(names.contains(name), "LoRA: the module has no linear layer {}", name);
  }

  module.set_requires_grad(false);
  for (std::size_t at = 0; at < sites.size(); ++at) {
    if (!packed[at].a.defined()) continue;
    Site& site = sites[at];
    site.owner.add_parameter(site.prefix + lora_a_name, packed[at].a);
    site.owner.add_parameter(site.prefix + lora_b_name, packed[at].b);
    site.owner.add_buffer(site.prefix + lora_scale_name, packed[at].scales);
  }
}

LoraAdapters lora_adapters(const Module& module, const NamedTensors& state) {
  LoraAdapters adapters;
  for (const Site& site : adapted_sites_of(module)) {
    const auto current = [&](const char* name, const Tensor& own) {
      const auto found = state.find(site.path + name);
      return (found != state.end() ? found->second : own).detach();
    };
    const Tensor a = current(lora_a_name, site.a());
    const Tensor b = current(lora_b_name, site.b());
    const std::int64_t rank = b.size(1);
    std::int64_t row = 0;
    for (const StoredLayer& part : site.parts) {
      const std::vector<float> scales = site.scales().select(0, row).to_vector<float>();
      const auto scale = std::ranges::max_element(scales);
      const std::int64_t first = (scale - scales.begin()) * rank;
      if (*scale > 0) {
        adapters[part.name] = {.a = a.slice(0, first, first + rank),
                               .b = b.slice(0, row, row + part.outputs),
                               .scale = *scale,
                               .is_transposed = site.layer.order() == Projection::Order::in_out};
      }
      row += part.outputs;
    }
  }
  return adapters;
}

void set_lora_dropout(Module& module, double p) {
  require_no_trace("set_lora_dropout");
  require(p >= 0 && static_cast<float>(p) < 1, "LoRA: the dropout must be in [0, 1), but is {}", p);
  std::vector<Site> sites = adapted_sites_of(module);
  require(!sites.empty(), "set_lora_dropout: the module has no adapter");
  for (Site& site : sites) {
    const std::string name = site.prefix + lora_dropout_name;
    if (site.dropout().defined()) site.owner.remove(name);
    if (p > 0) site.owner.add_buffer(name, full({}, p, float32, site.a().device()), false);
  }
}

double lora_dropout(const Module& module) {
  const std::vector<Site> sites = adapted_sites_of(module);
  if (sites.empty() || !sites.front().dropout().defined()) return 0;
  // It went through a float32.
  return std::round(sites.front().dropout().item() * 1e7) / 1e7;
}

void merge_lora(Module& module) {
  require_no_trace("merge_lora");
  std::vector<Site> sites = adapted_sites_of(module);
  require(!sites.empty(), "merge_lora: the module has no adapter");
  const TiedWeights tied(module);
  for (const Site& site : sites) {
    const std::string& name = site.parts.front().name;
    require(is_float(site.layer.weight().dtype()) && site.layer.parts().empty(),
            "merge_lora: {} is quantized, which would round its adapter away; merge into the "
            "model in floats",
            name);
    require(!tied.contains(site.layer.weight()),
            "merge_lora: the weight of {} is tied to another parameter, which would change too",
            name);
  }
  const NoGradScope no_grad;
  for (Site& site : sites) {
    const Tensor& weight = site.layer.weight();
    const Tensor change =
        matmul(scaled_lora_b(site.b(), site.scales()), site.a().to(float32), Precision::exact);
    weight += site.layer.order() == Projection::Order::in_out ? change.T() : change;
    for (const char* name : {lora_a_name, lora_b_name, lora_scale_name}) {
      site.owner.remove(site.prefix + name);
    }
    if (site.dropout().defined()) site.owner.remove(site.prefix + lora_dropout_name);
  }
}

}  // namespace tenslet::nn
