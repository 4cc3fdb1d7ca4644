// The values of a template, which behave as Python's do. None but a namespace ever changes, so
// copies share their contents. A failure is an ArgumentError.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/string.hpp"

namespace tenslet::models::jinja {

class Value;
struct Node;

struct Undefined {};
struct None {};

struct List {
  /// A view is what `range` and a dict's methods give. A generator is true even if it is empty.
  enum class Kind { list, tuple, view, generator };

  std::vector<Value> items;
  Kind kind = Kind::list;
};

/// In the order of insertion. Of equal keys, the last counts.
using Dict = std::vector<std::pair<Value, Value>>;

/// The variable `loop`.
struct Loop {
  std::shared_ptr<const List> list;
  std::int64_t index;
};

/// A global function, or a method with the value that it belongs to.
struct Function {
  std::string name;
  std::shared_ptr<const Value> self{};
};

/// What `namespace()` makes. The interpreter owns them all, so that a cycle leaks nothing.
using Namespace = std::map<std::string, Value>;

class Value {
 public:
  Value() = default;
  Value(None none) : data_(none) {}
  template <class T>
  requires std::is_same_v<T, bool> || std::is_same_v<T, std::int64_t> || std::is_same_v<T, double>
  Value(T number) : data_(number) {}
  Value(String text);
  Value(StringView text);
  Value(List list);
  Value(Dict dict);
  Value(Function function);
  Value(Namespace* attributes) : data_(attributes) {}
  /// A macro, which its template owns.
  Value(const Node* macro) : data_(macro) {}
  /// The variable `loop` at one of a list's items.
  Value(const Value& list, std::int64_t index);

  /// Null unless it is of that type: one of those that a constructor takes, or Undefined or Loop.
  template <class T>
  const T* get() const {
    if constexpr (is_shared<T>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared == nullptr ? nullptr : shared->get();
    } else {
      return std::get_if<T>(&data_);
    }
  }

  template <class T>
  bool is() const {
    return get<T>() != nullptr;
  }

  /// As in Python, a bool is an integer, and an integer is a number.
  bool is_integer() const { return is<std::int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>(); }
  bool is_true() const;

  // These throw unless it is of such a type.
  std::int64_t integer() const;
  double number() const;
  const String& string() const;
  const Dict& dict() const;

  /// What a loop over it gives.
  std::vector<Value> items() const;
  std::int64_t length() const;

  /// Throws "expected ..., but got" and its type.
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  template <class T>
  static constexpr bool is_shared = std::is_same_v<T, String> || std::is_same_v<T, List> ||
                                    std::is_same_v<T, Dict> || std::is_same_v<T, Function>;

  void contain(const Value& part);

  std::variant<Undefined, None, bool, std::int64_t, double, std::shared_ptr<const String>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>,
               std::shared_ptr<const Function>, Loop, Namespace*, const Node*>
      data_;
  /// How many containers deep it is. It is limited, since destructors recurse.
  int depth_ = 0;
};

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);
/// Python's `item in container`.
bool contains(const Value& container, const Value& item);

/// Null if the dict lacks that key.
const Value* find(const Dict& dict, const Value& key);
/// Replaces the key's value, or adds the two at the end.
void assign(Dict& dict, const Value& key, const Value& value);

/// One of + - * / // % ** and ~.
Value arithmetic(std::string_view operation, const Value& a, const Value& b);

}  // namespace tenslet::models::jinja
