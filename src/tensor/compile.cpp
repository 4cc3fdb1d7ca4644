// PlanCache: the graph layer's plans, in terms of Tensor.
#include <tenslet/compile.hpp>

#include "base/check.hpp"
#include "graph/plan_store.hpp"
#include "graph/trace.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using runtime::View;

/// What the graph layer is not told about a result: which tensors are undefined, and the rest.
struct ResultForm {
  std::vector<bool> is_defined;
  std::shared_ptr<const void> structure;
};

std::vector<bool> definedness(std::span<const Tensor> tensors) {
  std::vector<bool> is_defined;
  for (const Tensor& tensor : tensors) is_defined.push_back(tensor.defined());
  return is_defined;
}

/// Tensors of `views`, with undefined ones between them where `is_defined` says.
std::vector<Tensor> spread(std::span<const View> views, const std::vector<bool>& is_defined) {
  std::vector<Tensor> tensors;
  tensors.reserve(is_defined.size());
  auto next = views.begin();
  for (const bool defined : is_defined)
    tensors.push_back(defined ? make_tensor(*next++) : Tensor());
  return tensors;
}

/// A call, as the graph layer takes it.
struct Request {
  Request(std::span<const Tensor> tensors, std::string_view callers_key,
          const PlanCache::Body& callers_body) {
    arguments.reserve(tensors.size());
    for (const Tensor& tensor : tensors) {
      key += tensor.defined() ? '+' : '-';
      if (!tensor.defined()) continue;
      arguments.push_back(&view_of(tensor));
      graph::require_real("compile", *arguments.back());
    }
    key += ':';
    key += callers_key;

    body = [tensors, &callers_body](std::span<const View> stand_ins) {
      const PlanCache::Results results = callers_body(spread(stand_ins, definedness(tensors)));
      graph::Outcome outcome{.structure = std::make_shared<ResultForm>(
                                 ResultForm{definedness(results.tensors), results.structure})};
      for (const Tensor& tensor : results.tensors) {
        if (tensor.defined()) outcome.views.push_back(view_of(tensor));
      }
      return outcome;
    };
  }

  std::vector<const View*> arguments;
  std::string key;
  graph::PlanStore::Body body;
};

}  // namespace

struct PlanCache::State {
  graph::PlanStore plans{capacity};
};

PlanCache::PlanCache() : state_(std::make_shared<State>()) {}

PlanCache::Results PlanCache::call(std::span<const Tensor> tensors, std::string_view key,
                                   const Body& body) const {
  if (graph::Trace::current() != nullptr) return body(tensors);
  const Request request(tensors, key, body);
  const graph::Outcome outcome = state_->plans.call(request.arguments, request.key, request.body);
  const auto& form = *static_cast<const ResultForm*>(outcome.structure.get());
  return {spread(outcome.views, form.is_defined), form.structure};
}

std::string PlanCache::dump(std::span<const Tensor> tensors, std::string_view key,
                            const Body& body) const {
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "dump: inside another compiled function, this one has no plan");
  const Request request(tensors, key, body);
  return state_->plans.dump(request.arguments, request.key, request.body);
}

}  // namespace tenslet
