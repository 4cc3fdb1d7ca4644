#include "io/json_members.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <utility>

#include <tenslet/files.hpp>
#include <tenslet/io.hpp>

#include "io/check_file.hpp"

namespace tenslet::io {
namespace {

using Json = nlohmann::json;

/// nlohmann's destructor allocates for a list or an object that is not empty, and so ends the
/// process if memory has run out.
void empty_out(Json& value) {
  if (!value.is_structured()) return;
  for (Json& child : value) empty_out(child);
  value.clear();
}

class MemberReader : public Json::json_sax_t {
 public:
  MemberReader(const InputFile& file, const std::vector<std::string>& sections,
               const std::function<void(const Member&)>& visit)
      : file_(file), sections_(sections), visit_(visit) {}
  MemberReader(const MemberReader&) = delete;
  MemberReader& operator=(const MemberReader&) = delete;
  ~MemberReader() override { empty_out(member_); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_array(std::size_t) override { return enter(Json::array()); }
  bool end_array() override { return leave(); }

  bool start_object(std::size_t) override {
    const bool is_section =
        keys_.size() == 1 && open_.empty() && std::ranges::count(sections_, *key_) > 0;
    if (!keys_.empty() && !is_section) return enter(Json::object());
    if (is_section) {
      add(Json::object());
      section_ = *key_;
    }
    keys_.emplace_back();
    return true;
  }

  bool end_object() override {
    if (!open_.empty()) return leave();
    keys_.pop_back();
    section_.clear();
    return true;
  }

  bool key(string_t& name) override {
    const bool repeats = open_.empty() ? keys_.back().contains(name) : open_.back()->contains(name);
    check(!repeats, file_, "the key '{:.200}' appears twice", name);
    if (!open_.empty()) {
      inner_key_ = std::move(name);
      return true;
    }
    check(std::ssize(keys_.back()) < max_members, file_, "lists more than the limit of {} entries",
          max_members);
    key_ = &*keys_.back().insert(std::move(name)).first;
    values_ = 0;
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    fail<FileError>("{}: its JSON is not valid, at byte {} of it", file_.name(), position);
  }

 private:
  /// Puts a value where the text has it in the member.
  Json& place(Json value) {
    check(!keys_.empty(), file_, "its JSON is not an object");
    check(++values_ <= max_member_values, file_, "'{:.200}' holds more than the limit of {} values",
          *key_, max_member_values);
    if (open_.empty()) {
      empty_out(member_);
      return member_ = std::move(value);
    }
    Json& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    return parent[std::move(inner_key_)] = std::move(value);
  }

  bool add(Json value) {
    place(std::move(value));
    return visit_if_whole();
  }

  bool enter(Json container) {
    open_.push_back(&place(std::move(container)));
    return true;
  }

  bool leave() {
    open_.pop_back();
    return visit_if_whole();
  }

  bool visit_if_whole() const {
    if (open_.empty()) visit_({section_, *key_, member_});
    return true;
  }

  const InputFile& file_;
  const std::vector<std::string>& sections_;
  const std::function<void(const Member&)>& visit_;
  /// Those so far of the object, and then of the section if one is open.
  std::vector<std::set<std::string>> keys_;
  std::string section_;

  const std::string* key_ = nullptr;
  Json member_;
  std::int64_t values_ = 0;
  /// The member's lists and objects that have not ended, and the last key in them.
  std::vector<Json*> open_;
  std::string inner_key_;
};

}  // namespace

void for_each_member(const InputFile& file, std::int64_t offset, std::int64_t bytes,
                     const std::vector<std::string>& sections,
                     const std::function<void(const Member&)>& visit) {
  MemberReader reader(file, sections, visit);
  Json::sax_parse(
      bounded_json(file.read_text(offset, bytes), file.name(), {.depth = max_header_depth}),
      &reader);
}

}  // namespace tenslet::io
