#include "programs/check.hpp"

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/compare.hpp"
#include "programs/bounds.hpp"
#include "programs/evaluation.hpp"

namespace tenslet::programs {
namespace {

using Results = std::vector<cases::Result>;

/// One draw of a program's inputs, and what the reference makes of it.
struct Trial {
  Trial(const Program& program, std::uint64_t draw) : evaluation(draw) {
    for (const Step& step : program.steps) evaluation.advance(step);
    expected = evaluation.finish(program);
  }

  Evaluation evaluation;
  Arrays expected;
};

/// The program was drawn to suit the first values, so others may have no useful bound.
std::optional<Trial> another_trial(const Program& program) {
  for (std::uint64_t draw = 1; draw <= 3; ++draw) {
    try {
      return Trial(program, draw);
    } catch (const Unbounded&) {
      continue;
    }
  }
  return std::nullopt;
}

bool is_argument(const Step& step) {
  return step.kind == Kind::argument || step.kind == Kind::alias;
}

Tensors operands_of(const Step& step, const Tensors& values) {
  Tensors operands;
  for (const std::size_t operand : step.operands) operands.push_back(values[operand]);
  return operands;
}

class Runner {
 public:
  explicit Runner(const Program& program)
      : program_(program), buffers_(program.steps.size()), inputs_(program.steps.size()) {}

  void run() {
    const Trial first(program_, 0);
    const auto eager = [this](const Tensors& arguments) { return body(arguments); };
    call("eager", eager, first);

    const auto compiled = compile(eager);
    const std::optional<Results> traced = call("compiled", compiled, first);
    if (!traced) return;
    const Tensors kept = outputs_;
    const Tensors captured = copy_captured();
    const int runs = runs_;
    if (const std::optional<Trial> other = another_trial(program_)) {
      call("replayed on other inputs", compiled, *other);
      stage_ = "compiled, read after the next call";
      // A result may be a view of what is captured, which has to be as that call left it.
      restore(captured);
      require_bits(download(kept), *traced);
    }
    require_bits(call("replayed", compiled, first).value_or(Results()), *traced);
    if (runs_ != runs) throw std::runtime_error("it was traced again");
  }

  Tensors run_eagerly() { return body(place_inputs(Trial(program_, 0))); }

  std::string_view stage() const { return stage_; }

 private:
  Tensors body(const Tensors& arguments) {
    ++runs_;
    Tensors values;
    auto argument = arguments.begin();
    for (const Step& step : program_.steps) {
      if (is_argument(step)) {
        values.push_back(*argument++);
      } else if (step.kind == Kind::captured) {
        values.push_back(inputs_[values.size()]);
      } else {
        values.push_back(step.operation.run(operands_of(step, values)).front());
      }
      if (step.is_leaf) values.back().set_grad({});
    }
    for (const Pass& pass : program_.passes) {
      values[pass.root].backward(values[pass.gradient], &pass != &program_.passes.back());
    }

    Tensors outputs;
    for (const std::size_t step : program_.results) outputs.push_back(values[step].detach());
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (!program_.steps[at].is_leaf) continue;
      const Tensor& leaf = values[at];
      outputs.push_back(leaf.grad().defined() ? leaf.grad() : zeros(leaf.shape(), leaf.dtype()));
      if (std::ranges::count(program_.updated, at) == 0) continue;
      const NoGradScope no_grad;
      leaf -= outputs.back() * learning_rate;
    }
    return outputs;
  }

  /// Arguments are made anew. What is captured stays where it is, and takes the new values.
  Tensors place_inputs(const Trial& trial) {
    Tensors arguments;
    for (std::size_t at = 0; at < inputs_.size(); ++at) {
      const Step& step = program_.steps[at];
      if (step.kind == Kind::alias) {
        inputs_[at] = step.operation.run(operands_of(step, inputs_)).front();
      } else if (step.input) {
        const auto [buffer, view] = cases::upload(trial.evaluation.sample(at));
        if (step.kind == Kind::captured && buffers_[at].defined()) {
          buffers_[at].copy_(buffer);
          continue;
        }
        spent_.push_back(std::exchange(buffers_[at], buffer));
        inputs_[at] = view.detach().set_requires_grad(step.is_leaf);
      }
      if (is_argument(step)) arguments.push_back(inputs_[at]);
    }
    return arguments;
  }

  Tensors copy_captured() const {
    Tensors copies(buffers_.size());
    for (std::size_t at = 0; at < copies.size(); ++at) {
      if (program_.steps[at].kind == Kind::captured) copies[at] = buffers_[at].clone();
    }
    return copies;
  }

  void restore(const Tensors& copies) const {
    for (std::size_t at = 0; at < copies.size(); ++at) {
      if (copies[at].defined()) buffers_[at].copy_(copies[at]);
    }
  }

  /// Gives nothing if `backward` refused, as it may.
  template <class Function>
  std::optional<Results> call(std::string_view stage, const Function& function,
                              const Trial& trial) {
    stage_ = stage;
    const Tensors arguments = place_inputs(trial);
    std::vector<std::int64_t> sizes;
    for (const Array& array : trial.expected) {
      sizes.push_back(array.numel() * static_cast<std::int64_t>(size_of(array.dtype())));
    }
    cases::poison_free_blocks(sizes);

    const Stats before = stats();
    try {
      outputs_ = function(arguments);
    } catch (const ArgumentError& error) {
      const bool is_stale =
          std::string_view(error.what()).find("changed in place") != std::string_view::npos;
      if (!program_.may_refuse || !is_stale) throw;
      return std::nullopt;
    }
    if (stats().downloads != before.downloads) throw std::runtime_error("it downloaded something");
    synchronize();
    if (!cases::checks_values()) return Results();

    for (std::size_t at = 0; at < outputs_.size(); ++at) {
      insist(name_of_output(at), cases::compare(cases::download(outputs_[at]), trial.expected[at]));
    }
    for (std::size_t at = 0; at < inputs_.size(); ++at) {
      const std::optional<cases::Input>& input = program_.steps[at].input;
      if (!input) continue;
      const std::string name = fmt::format("input v{}", at);
      insist(name, cases::damage(buffers_[at], trial.evaluation.sample(at), input->is_written));
      insist(name,
             cases::compare(cases::download(inputs_[at].detach()), trial.evaluation.value(at)));
    }
    return download(outputs_);
  }

  static Results download(const Tensors& tensors) {
    Results results;
    for (const Tensor& tensor : tensors) {
      if (cases::checks_values()) results.push_back(cases::download(tensor));
    }
    return results;
  }

  static void require_bits(const Results& results, const Results& earlier) {
    if (results.size() != earlier.size()) throw std::runtime_error("backward refused");
    for (std::size_t at = 0; at < results.size(); ++at) {
      insist("a result changed", cases::compare_bits(results[at], earlier[at]));
    }
  }

  static void insist(std::string_view subject, const std::string& fault) {
    if (!fault.empty()) throw std::runtime_error(fmt::format("{}: {}", subject, fault));
  }

  std::string name_of_output(std::size_t output) const {
    if (output < program_.results.size()) return fmt::format("v{}", program_.results[output]);
    std::size_t leaf = 0;
    for (std::size_t left = output - program_.results.size();; ++leaf) {
      if (program_.steps[leaf].is_leaf && left-- == 0) break;
    }
    return fmt::format("the gradient of v{}", leaf);
  }

  const Program& program_;
  std::string_view stage_ = "reference";
  int runs_ = 0;
  /// These two have an entry for each step, which is defined for memory from outside.
  Tensors buffers_;
  Tensors inputs_;
  /// Earlier calls' arguments, so that no later one is given their addresses.
  Tensors spent_;
  Tensors outputs_;
};

}  // namespace

Tensors run_eagerly(const Program& program) { return Runner(program).run_eagerly(); }

std::string check(const Program& program) {
  const SettingsScope scope(program.path);
  Runner runner(program);
  try {
    runner.run();
  } catch (const std::exception& error) {
    return fmt::format("{}{}: {}", to_string(program), runner.stage(), error.what());
  }
  return {};
}

}  // namespace tenslet::programs
