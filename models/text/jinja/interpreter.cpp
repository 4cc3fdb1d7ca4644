#include "text/jinja/interpreter.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include "fail.hpp"
#include "text/jinja/budget.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"

namespace tenslet::models::jinja {
namespace {

using Kind = Node::Kind;

/// Each pass of a loop, each call of a macro and each captured block has variables of its own.
struct Scope {
  const Scope* outer = nullptr;
  Namespace variables{};
};

/// How a statement ended.
enum class Flow { normal, next_pass, leave_loop };

class Interpreter {
 public:
  explicit Interpreter(Namespace variables) : globals_{nullptr, std::move(variables)} {}

  String render(const Node& root) {
    String out;
    try {
      run(root, globals_, out);
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>("line {}: {}", line_, error.what());
    } catch (const ArgumentError& error) {
      fail<ArgumentError>("line {}: {}", line_, error.what());
    }
    return out;
  }

 private:
  /// Pays for a node, and counts its level of recursion while it exists.
  class Step {
   public:
    Step(Interpreter& interpreter, const Node& node) : depth_(interpreter.depth_) {
      interpreter.line_ = node.line;
      spend_steps(1);
      if (++depth_ > max_evaluation_depth) {
        fail<ArgumentError>("it recurses deeper than the limit of {}", max_evaluation_depth);
      }
    }
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step() { --depth_; }

   private:
    int& depth_;
  };

  Flow run(const Node& node, Scope& scope, String& out) {
    const Step step(*this, node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::block:
        for (const Node& statement : parts) {
          if (const Flow flow = run(statement, scope, out); flow != Flow::normal) return flow;
        }
        break;
      case Kind::conditional:
        return run(parts[evaluate(parts[0], scope).is_true() ? 1 : 2], scope, out);
      case Kind::loop:
        return run_loop(node, scope, out);
      case Kind::loop_exit:
        return node.name == "break" ? Flow::leave_loop : Flow::next_pass;
      case Kind::assignment:
        assign_to(parts[0], evaluate(parts[1], scope), scope);
        break;
      case Kind::macro:
        scope.variables[node.name] = &node;
        break;
      default:
        const Value value = evaluate(node, scope);
        append(out, value.is<String>() ? StringView(value.string()) : StringView(to_string(value)));
    }
    return Flow::normal;
  }

  Flow run_loop(const Node& node, const Scope& outer, String& out) {
    const std::vector<Node>& parts = node.children;
    List kept;
    for (Value& item : evaluate(parts[1], outer).items()) {
      Scope scope{&outer};
      assign_to(parts[0], item, scope);
      if (evaluate(parts[2], scope).is_true()) kept.items.push_back(std::move(item));
    }
    const Value items = std::move(kept);
    for (std::int64_t index = 0; index < items.length(); ++index) {
      Scope scope{&outer, {{"loop", Value(items, index)}}};
      assign_to(parts[0], items.get<List>()->items[index], scope);
      if (run(parts[3], scope, out) == Flow::leave_loop) break;
    }
    Scope scope{&outer};
    return items.length() == 0 ? run(parts[4], scope, out) : Flow::normal;
  }

  void assign_to(const Node& target, const Value& value, Scope& scope) {
    const Step step(*this, target);
    if (target.kind == Kind::variable) {
      scope.variables[target.name] = value;
    } else if (target.kind == Kind::attribute) {
      const Value object = evaluate(target.children[0], scope);
      if (!object.is<Namespace*>()) object.reject("a namespace to assign to");
      (**object.get<Namespace*>())[target.name] = value;
    } else {
      const std::vector<Value> items = value.items();
      if (items.size() != target.children.size()) {
        fail<ArgumentError>("expected {} values to unpack, but got {}", target.children.size(),
                            items.size());
      }
      for (std::size_t at = 0; at < items.size(); ++at) {
        assign_to(target.children[at], items[at], scope);
      }
    }
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const Step step(*this, node);
    switch (node.kind) {
      case Kind::literal:
        return node.value;
      case Kind::variable:
        return look_up(node.name, scope);
      case Kind::conditional:
        return evaluate(node.children[evaluate(node.children[0], scope).is_true() ? 1 : 2], scope);
      case Kind::comparison:
        return compare(node, scope);
      case Kind::capture:
        return capture(node, scope);
      default:
        break;
    }
    if (node.kind == Kind::binary && (node.name == "and" || node.name == "or")) {
      Value left = evaluate(node.children[0], scope);
      return left.is_true() == (node.name == "or") ? left : evaluate(node.children[1], scope);
    }
    // All other nodes need all their operands.
    Arguments operands;
    for (const Node& child : node.children) {
      if (child.kind == Kind::keyword) {
        add_keyword(child.name, evaluate(child.children[0], scope), operands);
      } else {
        operands.positional.push_back(evaluate(child, scope));
      }
    }
    if (node.kind == Kind::call || node.kind == Kind::filter || node.kind == Kind::test) {
      return apply(node, std::move(operands));
    }
    return combine(node, std::move(operands.positional));
  }

  static void add_keyword(const std::string& name, const Value& value, Arguments& arguments) {
    if (name == "*") {
      for (Value& item : value.items()) arguments.positional.push_back(std::move(item));
    } else if (name == "**") {
      for (const auto& [key, item] : value.dict()) {
        arguments.named.emplace_back(to_utf8(to_string(key)), item);
      }
    } else {
      arguments.named.emplace_back(name, value);
    }
  }

  static Value look_up(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      spend_characters(1);
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return is_function(name) ? Function{name} : Value();
  }

  bool compare(const Node& node, const Scope& scope) {
    Value left = evaluate(node.children[0], scope);
    for (auto link = node.children.begin() + 1; link != node.children.end(); ++link) {
      Value right = evaluate(link->children[0], scope);
      if (!apply_test(link->name, left, {{right}})) return false;
      left = std::move(right);
    }
    return true;
  }

  Value capture(const Node& node, const Scope& outer) {
    Scope scope{&outer};
    String text;
    run(node.children[0], scope, text);
    return text;
  }

  static Value combine(const Node& node, std::vector<Value> operands) {
    switch (node.kind) {
      case Kind::list:
        return List{std::move(operands)};
      case Kind::tuple:
        return List{std::move(operands), List::Kind::tuple};
      case Kind::attribute:
        return get_attribute(operands[0], node.name);
      case Kind::item:
        return get_item(operands[0], operands[1]);
      case Kind::slice:
        return get_slice(operands[0], operands[1], operands[2], operands[3]);
      case Kind::binary:
        return arithmetic(node.name, operands[0], operands[1]);
      case Kind::unary:
        if (node.name == "not") return !operands[0].is_true();
        return arithmetic(node.name, std::int64_t{0}, operands[0]);
      default:
        Dict dict;
        for (std::size_t at = 0; at < operands.size(); at += 2) {
          assign(dict, operands[at], operands[at + 1]);
        }
        return dict;
    }
  }

  Value apply(const Node& node, Arguments arguments) {
    const Value first = std::move(arguments.positional.front());
    arguments.positional.erase(arguments.positional.begin());
    if (node.kind == Kind::filter) return apply_filter(node.name, first, arguments);
    if (node.kind == Kind::test) return apply_test(node.name, first, arguments);
    if (const auto* macro = first.get<const Node*>()) return call_macro(**macro, arguments);
    const Function* function = first.get<Function>();
    if (function == nullptr) first.reject(fmt::format("a function '{}'", node.children[0].name));
    if (function->self) return call_method(*function->self, function->name, arguments);
    if (function->name != "namespace") return call_function(function->name, arguments);

    const Value initial = call_function("dict", arguments);
    Namespace& attributes = namespaces_.emplace_back();
    for (const auto& [key, value] : initial.dict()) attributes[to_utf8(to_string(key))] = value;
    return &attributes;
  }

  Value call_macro(const Node& macro, const Arguments& arguments) {
    const std::size_t count = macro.children.size() - 1;
    Scope scope{&globals_};
    std::size_t used = 0;
    for (std::size_t at = 0; at < count; ++at) {
      const Node& parameter = macro.children[at];
      spend_steps(arguments.named.size() + 1);
      const auto named = std::ranges::find_if(
          arguments.named, [&](const auto& argument) { return argument.first == parameter.name; });
      const Value* given = named == arguments.named.end() ? nullptr : &named->second;
      if (at < arguments.positional.size()) given = &arguments.positional[at];
      used += given != nullptr ? 1 : 0;
      scope.variables[parameter.name] =
          given != nullptr ? *given : evaluate(parameter.children[0], scope);
    }
    if (used < arguments.positional.size() + arguments.named.size()) {
      fail<ArgumentError>("the macro '{}' is given an argument that it does not take", macro.name);
    }
    return evaluate(macro.children.back(), scope);
  }

  Scope globals_;
  std::deque<Namespace> namespaces_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

String render(const Node& root, Namespace variables) {
  return Interpreter(std::move(variables)).render(root);
}

}  // namespace tenslet::models::jinja
