// PlanCache: the graph layer's plans, in terms of Tensor.
#include <tenslet/compile.hpp>
#include <tenslet/eager.hpp>

#include "base/check.hpp"
#include "graph/plan_store.hpp"
#include "graph/trace.hpp"
#include "tensor/checkpoint.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/effect_recorder.hpp"
#include "tensor/history.hpp"
#include "tensor/state.hpp"
#include "tensor/warmup_trace.hpp"

namespace tenslet {
namespace {

enum class ResultKind : std::uint8_t { undefined, constant, requires_grad };

/// What the graph layer is not told about a function.
struct PlanMetadata {
  std::vector<ResultKind> results;
  std::shared_ptr<const void> structure;
  Effects effects;
};

const PlanMetadata& as_metadata(const void* metadata) {
  return *static_cast<const PlanMetadata*>(metadata);
}

/// A call, as the graph layer takes it.
class Request final : public graph::Call {
 public:
  Request(std::span<const Tensor> tensors, std::string_view callers_key,
          const PlanCache::Body& body)
      : tensors_(tensors), body_(body) {
    defined_.reserve(tensors.size());
    arguments.reserve(tensors.size());
    key += is_grad_enabled() ? '+' : '-';
    for (const Tensor& tensor : tensors) {
      key += tensor.defined() ? '+' : '-';
      if (tensor.defined()) add_argument(tensor);
    }
    key += ':';
    key += callers_key;
  }

  graph::Outcome trace(graph::Trace& trace) override {
    EffectRecorder recorder(trace, defined_);
    std::vector<Tensor> placeholders;
    auto next = recorder.placeholders().begin();
    for (const Tensor& tensor : tensors_)
      placeholders.push_back(tensor.defined() ? *next++ : tensor);
    const PlanCache::Results results = body_(placeholders);

    const auto metadata =
        std::make_shared<PlanMetadata>(PlanMetadata{.structure = results.structure});
    graph::Outcome outcome{.metadata = metadata};
    for (const Tensor& tensor : results.tensors) {
      ResultKind& kind = metadata->results.emplace_back(ResultKind::undefined);
      if (!tensor.defined()) continue;
      kind = tensor.requires_grad() ? ResultKind::requires_grad : ResultKind::constant;
      outcome.views.push_back(view_of(tensor));
    }
    metadata->effects = recorder.finish(outcome.views);
    return outcome;
  }

  bool accept(const void* metadata) override {
    arguments.resize(defined_.size());
    if (!as_metadata(metadata).effects.apply_to(defined_, gradients_)) return false;
    for (const Tensor& gradient : gradients_) arguments.push_back(&view_of(gradient));
    return true;
  }

  void begin(const void* metadata) override { as_metadata(metadata).effects.begin(defined_); }

  void receive(const void* metadata, std::span<const runtime::View> views) override {
    const std::vector<ResultKind>& kinds = as_metadata(metadata).results;
    results_.reserve(kinds.size());
    auto next = views.begin();
    for (const ResultKind kind : kinds) {
      results_.push_back(kind == ResultKind::undefined ? Tensor() : make_tensor(*next++));
      if (kind != ResultKind::requires_grad) continue;
      autograd::set_history(results_.back(), autograd::refusal(through_compiled_function));
    }
    new_gradients_.reserve(views.end() - next);
    while (next != views.end()) new_gradients_.push_back(make_tensor(*next++));
  }

  PlanCache::Results finish(const PlanMetadata& metadata) {
    metadata.effects.finish(defined_, new_gradients_);
    return {.tensors = std::move(results_), .structure = metadata.structure};
  }

 private:
  void add_argument(const Tensor& tensor) {
    if (WarmupTrace::current() == nullptr) graph::require_real("compile", view_of(tensor));
    const Role role = role_as_argument(tensor);
    key += static_cast<char>('a' + static_cast<int>(role));
    if (role == Role::leaf) {
      // A leaf that is given twice has one placeholder, so that its gradients add.
      key += std::to_string(std::ranges::find(arguments, &view_of(tensor)) - arguments.begin());
    }
    defined_.push_back(tensor);
    arguments.push_back(&view_of(tensor));
  }

  std::span<const Tensor> tensors_;
  const PlanCache::Body& body_;
  std::vector<Tensor> defined_;
  std::vector<Tensor> gradients_;
  std::vector<Tensor> results_;
  std::vector<Tensor> new_gradients_;
};

}  // namespace

struct PlanCache::State {
  graph::PlanStore plans{capacity};
};

PlanCache::PlanCache() : state_(std::make_shared<State>()) {}

PlanCache::Results PlanCache::call(std::span<const Tensor> tensors, std::string_view key,
                                   const Body& body) const {
  if (graph::Trace::current() == nullptr) {
    require<UnsupportedError>(!autograd::Checkpoint::is_running(),
                              "compile: checkpoint cannot repeat a replay's random numbers and "
                              "writes; compile the step that calls checkpoint instead");
    Request request(tensors, key, body);
    return request.finish(as_metadata(state_->plans.run(request).get()));
  }
  WarmupTrace* warmup = WarmupTrace::current();
  if (warmup == nullptr) return body(tensors);
  Request request(tensors, key, body);
  Results results;
  warmup->add_call(request, [&] { results = body(tensors); });
  return results;
}

std::string PlanCache::dump(std::span<const Tensor> tensors, std::string_view key,
                            const Body& body) const {
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "dump: inside another compiled function, this one has no plan");
  Request request(tensors, key, body);
  return state_->plans.dump(request);
}

void run_eagerly(const std::function<void()>& work) {
  const EagerScope eager;
  work();
}

}  // namespace tenslet
