#include <utf8proc.h>

#include <algorithm>
#include <queue>

#include <tenslet/models/bpe.hpp>

#include "text/bpe_tables.hpp"
#include "text/normalizer.hpp"

namespace tenslet::models {
namespace {

enum class Kind : std::uint8_t { letter, number, space, other };

Kind kind_of(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  const auto within = [&](int first, int last) { return category >= first && category <= last; };
  if (within(UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO)) return Kind::letter;
  if (within(UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO)) return Kind::number;
  const bool is_space = within(UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP) ||
                        (code >= '\t' && code <= '\r') || code == 0x85;
  return is_space ? Kind::space : Kind::other;
}

/// The length of the text's first word, by GPT-2's pattern:
///
///     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
std::size_t word_length(std::u32string_view text) {
  if (text[0] == '\'') {
    for (const std::u32string_view ending : {U"s", U"t", U"re", U"ve", U"m", U"ll", U"d"}) {
      if (text.substr(1).starts_with(ending)) return 1 + ending.size();
    }
  }
  std::size_t end = text[0] == ' ' && text.size() > 1 ? 1 : 0;
  const Kind kind = kind_of(text[end]);
  while (end < text.size() && kind_of(text[end]) == kind) ++end;
  // The last of several spaces goes with the word after them.
  return kind == Kind::space && end > 1 && end < text.size() ? end - 1 : end;
}

/// Merges a word's bytes, lowest rank first and then leftmost. Its storage serves word after word.
class Merger {
 public:
  explicit Merger(const BpeTables& tables) : tables_(tables) {}

  void encode(std::u32string_view word, std::vector<std::int32_t>& ids) {
    symbols_.clear();
    for (const char32_t code : word) {
      std::array<utf8proc_uint8_t, 4> bytes{};
      const utf8proc_ssize_t count =
          utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
      for (const utf8proc_uint8_t byte : std::span(bytes).first(count)) {
        const std::ptrdiff_t at = std::ssize(symbols_);
        symbols_.push_back({tables_.byte_ids[byte], at - 1, at + 1});
      }
    }
    for (std::ptrdiff_t at = 0; at < std::ssize(symbols_); ++at) offer(at);

    while (!candidates_.empty()) {
      const auto [rank, at] = candidates_.top();
      candidates_.pop();
      // A neighbour may have been merged since this was offered.
      const BpeTables::Merge* merge = merge_at(at);
      if (merge == nullptr || merge->rank != rank) continue;
      Symbol& left = symbols_[at];
      Symbol& right = symbols_[left.next];
      left = {merge->result, left.previous, right.next};
      right.id = gone;
      if (left.next < std::ssize(symbols_)) symbols_[left.next].previous = at;
      offer(left.previous);
      offer(at);
    }
    for (const Symbol& symbol : symbols_) {
      if (symbol.id != gone) ids.push_back(symbol.id);
    }
  }

 private:
  static constexpr std::int32_t gone = -1;

  struct Symbol {
    std::int32_t id;
    std::ptrdiff_t previous;
    std::ptrdiff_t next;
  };
  /// A rank, and the place of the pair's left symbol.
  using Candidate = std::pair<std::int32_t, std::ptrdiff_t>;

  const BpeTables::Merge* merge_at(std::ptrdiff_t at) const {
    if (at < 0 || symbols_[at].id == gone || symbols_[at].next == std::ssize(symbols_))
      return nullptr;
    const auto found =
        tables_.merges.find(BpeTables::pair(symbols_[at].id, symbols_[symbols_[at].next].id));
    return found == tables_.merges.end() ? nullptr : &found->second;
  }

  void offer(std::ptrdiff_t at) {
    if (const BpeTables::Merge* merge = merge_at(at)) candidates_.emplace(merge->rank, at);
  }

  const BpeTables& tables_;
  std::vector<Symbol> symbols_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates_;
};

struct Sequence {
  /// How many bytes belong together, and how many a whole character would have.
  std::size_t length;
  std::size_t needed;
};

/// The longest start of `bytes` that could begin a character, as table 3-7 of Unicode has them.
Sequence first_sequence(std::string_view bytes) {
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[at]); };
  const unsigned lead = byte(0);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {1, 0};
  Sequence sequence{1, lead < 0xE0 ? 2U : lead < 0xF0 ? 3U : 4U};
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  while (sequence.length < std::min(sequence.needed, bytes.size()) &&
         byte(sequence.length) >= low && byte(sequence.length) <= high) {
    ++sequence.length;
    low = 0x80;
    high = 0xBF;
  }
  return sequence;
}

constexpr std::string_view replacement = "\xEF\xBF\xBD";

}  // namespace

BpeTokenizer::BpeTokenizer(const Checkpoint& checkpoint)
    : tables_(std::make_shared<BpeTables>(read_bpe_tables(checkpoint))) {}

std::int64_t BpeTokenizer::size() const { return tables_->size; }

std::vector<std::int32_t> BpeTokenizer::encode(std::string_view text) const {
  const std::u32string codes = decode_utf8(text);
  std::vector<std::int32_t> ids;
  Merger merger(*tables_);
  const auto encode_words = [&](std::u32string_view rest) {
    std::u32string spaced;
    if (tables_->add_prefix_space && !rest.empty() && rest[0] != ' ')
      rest = spaced.append(U" ").append(rest);
    while (!rest.empty()) {
      const std::size_t length = word_length(rest);
      merger.encode(rest.substr(0, length), ids);
      rest.remove_prefix(length);
    }
  };

  std::u32string_view rest = codes;
  for (std::size_t at = 0; at < rest.size();) {
    const auto [length, id] = tables_->added.longest_prefix(rest.substr(at));
    if (length == 0) {
      ++at;
      continue;
    }
    encode_words(rest.substr(0, at));
    ids.push_back(id);
    rest.remove_prefix(at + length);
    at = 0;
  }
  encode_words(rest);
  return ids;
}

std::string BpeTokenizer::decode(std::span<const std::int32_t> ids) const {
  Stream stream(*this);
  std::string text;
  for (const std::int32_t id : ids) text += stream.push(id);
  return text + stream.finish();
}

std::string BpeTokenizer::Stream::push(std::int32_t id) {
  if (const auto found = tables_->bytes.find(id); found != tables_->bytes.end())
    held_ += found->second;
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const auto [length, needed] = first_sequence(rest);
    if (length < needed && length == rest.size()) break;
    text += length == needed ? rest.substr(0, length) : replacement;
    rest.remove_prefix(length);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string BpeTokenizer::Stream::finish() {
  std::string text(held_.empty() ? "" : replacement);
  held_.clear();
  return text;
}

}  // namespace tenslet::models
