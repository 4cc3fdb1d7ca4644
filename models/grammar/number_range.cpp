#include "grammar/number_range.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/regex.hpp"

namespace tenslet::models {
namespace {

constexpr std::size_t whole_digits = 19;
constexpr std::size_t fraction_digits = 17;
/// The least number that has too many digits.
constexpr long double too_large = 1e19L;

/// The least integer or double from `bound` on, or past it.
long double first_from(long double bound, bool is_exclusive, bool is_integer) {
  if (is_integer) return is_exclusive ? std::floor(bound) + 1 : std::ceil(bound);
  const auto near = static_cast<double>(bound);
  const bool is_within = is_exclusive ? near > bound : near >= bound;
  return is_within ? near : std::nextafter(near, std::numeric_limits<double>::infinity());
}

/// A magnitude in fixed point, without the point. Those of one width compare as their values do.
std::string fixed_point(long double value, std::size_t places, bool rounds_up) {
  if (value >= too_large) return std::string(whole_digits + places, '9');
  // The shortest decimal that reads back as the value.
  std::array<char, 400> buffer{};
  const auto print = [&](auto number) {
    char* start = buffer.data();
    return std::string(
        start, std::to_chars(start, start + buffer.size(), number, std::chars_format::fixed).ptr);
  };
  std::string digits = places == 0 ? print(value) : print(static_cast<double>(value));
  const std::size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1).insert(0, whole_digits - point, '0');
  const bool is_cut = digits.size() > whole_digits + places;
  digits.resize(whole_digits + places, '0');
  if (is_cut && rounds_up) {
    const std::size_t last = digits.find_last_not_of('9');
    ++digits[last];
    std::fill(digits.begin() + static_cast<std::ptrdiff_t>(last) + 1, digits.end(), '0');
  }
  return digits;
}

bool is_all(std::string_view digits, char digit) {
  return digits.find_first_not_of(digit) == digits.npos;
}

/// The magnitudes that have `places` digits after the point, of which the last may be left out.
class Magnitudes {
 public:
  Magnitudes(Rules& rules, std::size_t places)
      : rules_(rules),
        places_(places),
        digit_(rules.byte('0', '9')),
        point_(rules.literal(".")),
        fraction_(rules.optional(rules.sequence({point_, any_digits(1, places)}))) {}

  Rule between(const std::string& low, const std::string& high) {
    std::vector<Rule> lengths;
    for (std::size_t zeros = 0; zeros < whole_digits; ++zeros) {
      std::string first(low.size(), '0');
      if (zeros + 1 < whole_digits) first[zeros] = '1';
      first = std::max(first, low);
      const std::string last =
          std::min(std::string(zeros, '0') + std::string(low.size() - zeros, '9'), high);
      if (first <= last) lengths.push_back(rest(first.substr(zeros), last.substr(zeros)));
    }
    return rules_.choice(std::move(lengths));
  }

 private:
  Rule any_digits(std::size_t least, std::size_t most) {
    return rules_.repeat(digit_, static_cast<std::int32_t>(least), static_cast<std::int32_t>(most));
  }

  /// The last digits of a number, between those of two bounds.
  Rule rest(std::string_view low, std::string_view high) {
    const std::size_t left = low.size();
    if (is_all(low, '0') && is_all(high, '9')) {
      if (left < places_) return any_digits(0, left);
      return rules_.sequence({any_digits(left - places_, left - places_), fraction_});
    }
    const std::string zeros(left - 1, '0');
    const std::string nines(left - 1, '9');
    std::vector<Rule> branches;
    const auto add = [&](int first, int last, std::string_view from, std::string_view to) {
      branches.push_back(rules_.sequence({rules_.byte(first, last), rest(from, to)}));
    };
    if (low[0] == high[0]) {
      add(low[0], low[0], low.substr(1), high.substr(1));
    } else {
      add(low[0], low[0], low.substr(1), nines);
      if (low[0] + 1 < high[0]) add(low[0] + 1, high[0] - 1, zeros, nines);
      add(high[0], high[0], zeros, high.substr(1));
    }
    Rule rule = rules_.choice(std::move(branches));
    if (left == places_) rule = rules_.sequence({point_, rule});
    return left <= places_ && is_all(low, '0') ? rules_.optional(rule) : rule;
  }

  Rules& rules_;
  std::size_t places_;
  Rule digit_;
  Rule point_;
  Rule fraction_;
};

}  // namespace

void NumberRange::raise_least(long double bound, bool is_exclusive) {
  least = std::max(least, first_from(bound, is_exclusive, is_integer));
}

void NumberRange::lower_most(long double bound, bool is_exclusive) {
  most = std::min(most, -first_from(-bound, is_exclusive, is_integer));
}

Rule number_rule(Rules& rules, const NumberRange& range) {
  if (std::isinf(range.least) && std::isinf(range.most) && range.least < range.most) {
    std::string pattern = R"(-?(0|[1-9]\d{0,18}))";
    if (!range.is_integer) pattern += R"((\.\d{1,17})?([eE][-+]?\d\d?)?)";
    return regex_rule(rules, pattern);
  }
  const std::size_t places = range.is_integer ? 0 : fraction_digits;
  Magnitudes magnitudes(rules, places);
  std::vector<Rule> signs;
  const auto add = [&](const char* sign, long double low, long double high) {
    if (low > high || low >= too_large) return;
    const Rule digits = magnitudes.between(fixed_point(std::abs(low), places, true),
                                           fixed_point(std::abs(high), places, false));
    signs.push_back(rules.sequence({rules.literal(sign), digits}));
  };
  add("", std::max(range.least, 0.0L), range.most);
  add("-", std::max(-range.most, first_from(0, true, range.is_integer)), -range.least);
  return rules.choice(std::move(signs));
}

}  // namespace tenslet::models
