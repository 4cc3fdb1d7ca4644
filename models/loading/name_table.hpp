// Looking names up in a NameTable.
#pragma once

#include <string>
#include <vector>

#include <tenslet/models/weights.hpp>

namespace tenslet::models {

/// How one tensor of a module is stored.
struct StoredForm {
  struct Part {
    std::string name;
    /// As it is stored.
    Shape shape;
  };

  std::vector<Part> parts;
  bool transposed = false;
};

/// Throws ArgumentError if the tensor cannot be split or transposed as its rule says.
StoredForm stored_form(const NameTable& table, const std::string& name, const Shape& shape);

/// A stored name without the table's base prefix, and in today's spelling.
std::string canonical_name(const NameTable& table, const std::string& stored);

bool matches_any(const std::vector<std::string>& patterns, const std::string& name);

/// Whether a canonical name is outside the table's `body`.
bool is_head(const NameTable& table, const std::string& name);

}  // namespace tenslet::models
