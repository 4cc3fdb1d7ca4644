// What sets one optimizer apart from another. Every one moves a weight by a rate times a direction.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <tenslet/optim.hpp>

#include "optim/for_each_builder.hpp"

namespace tenslet::optim {

/// A float32 tensor that is kept for each parameter, in its shape.
struct Slot {
  std::string_view name;
  double initial = 0;
};

/// One element of a parameter, as a rule sees it.
struct Element {
  Term weight;
  Term gradient;
  /// One for each slot. The rule replaces them with their next values.
  std::vector<Term> state;
  /// The parameter's, from `Rule::coefficients`.
  std::vector<Term> coefficients;
};

class Rule {
 public:
  Rule() = default;
  Rule(const Rule&) = delete;
  Rule& operator=(const Rule&) = delete;
  virtual ~Rule() = default;

  /// What is worked out once for each parameter, from the learning rate and the number of this
  /// step, which starts at 1. The first is the rate.
  virtual std::vector<Term> coefficients(Term lr, Term /*step*/) const { return {lr}; }

  virtual Term direction(Element& element) const = 0;

  std::string_view name;
  std::vector<Slot> slots;
  /// Whether the rate is multiplied by |weights| / |direction|.
  bool scales_by_trust = false;
};

// These throw ArgumentError for a setting out of range.
std::unique_ptr<Rule> make_rule(const SGDOptions& options);
std::unique_ptr<Rule> make_rule(const AdamOptions& options);
std::unique_ptr<Rule> make_rule(const AdamWOptions& options);
std::unique_ptr<Rule> make_rule(const RMSpropOptions& options);
std::unique_ptr<Rule> make_rule(const AdagradOptions& options);
std::unique_ptr<Rule> make_rule(const LambOptions& options);

/// Throws ArgumentError unless the value is a finite float32 that is not negative.
void require_setting(std::string_view operation, std::string_view setting, double value);

}  // namespace tenslet::optim
