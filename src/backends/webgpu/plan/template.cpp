#include "backends/webgpu/plan/template.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <set>
#include <utility>
#include <vector>

#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

/// What went wrong in one line, before it is known where that is.
struct Mistake : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string_view trimmed(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::int64_t number_of(const Constant& value) {
  const auto* number = std::get_if<std::int64_t>(&value);
  require<Mistake>(number != nullptr, "expected a number");
  return *number;
}

std::string text_of(const Constant& value) {
  const auto* text = std::get_if<std::string>(&value);
  return text != nullptr ? *text : std::to_string(number_of(value));
}

/// The step's constants, under those that templates have set, the latest last.
struct Scope {
  const Constants& constants;
  std::vector<std::pair<std::string, Constant>> locals;

  const Constant& find(std::string_view name) const {
    for (std::size_t at = locals.size(); at-- > 0;) {
      if (locals[at].first == name) return locals[at].second;
    }
    const auto found = constants.find(name);
    require<Mistake>(found != constants.end(), "{} is not set", name);
    return found->second;
  }
};

struct Operator {
  std::string_view symbol;
  int precedence;
  Constant (*apply)(const Constant&, const Constant&);
};

template <class Function>
Constant on_numbers(const Constant& a, const Constant& b) {
  return static_cast<std::int64_t>(Function()(number_of(a), number_of(b)));
}

template <class Function>
Constant on_divisor(const Constant& a, const Constant& b) {
  require<Mistake>(number_of(b) != 0, "division by zero");
  return on_numbers<Function>(a, b);
}

template <class Function>
Constant on_either(const Constant& a, const Constant& b) {
  return static_cast<std::int64_t>(Function()(a, b));
}

Constant shift(const Constant& a, const Constant& b) { return number_of(a) << number_of(b); }

/// A symbol comes before any that it starts with.
constexpr std::array<Operator, 14> operators{{{"||", 1, on_numbers<std::logical_or<>>},
                                              {"&&", 2, on_numbers<std::logical_and<>>},
                                              {"==", 3, on_either<std::equal_to<>>},
                                              {"!=", 3, on_either<std::not_equal_to<>>},
                                              {"<<", 5, shift},
                                              {"<=", 4, on_numbers<std::less_equal<>>},
                                              {">=", 4, on_numbers<std::greater_equal<>>},
                                              {"<", 4, on_numbers<std::less<>>},
                                              {">", 4, on_numbers<std::greater<>>},
                                              {"+", 6, on_numbers<std::plus<>>},
                                              {"-", 6, on_numbers<std::minus<>>},
                                              {"*", 7, on_numbers<std::multiplies<>>},
                                              {"/", 7, on_divisor<std::divides<>>},
                                              {"%", 7, on_divisor<std::modulus<>>}}};

class Parser {
 public:
  Parser(std::string_view text, const Scope& scope) : rest_(trimmed(text)), scope_(scope) {}

  bool is_done() const { return rest_.empty(); }

  bool accept(std::string_view symbol) {
    if (!rest_.starts_with(symbol)) return false;
    skip(symbol.size());
    return true;
  }

  void expect(std::string_view symbol) { require<Mistake>(accept(symbol), "expected {}", symbol); }

  std::string_view name() {
    const auto end = std::ranges::find_if(rest_, [](unsigned char letter) {
      return std::isalnum(letter) == 0 && letter != '_' && letter != '.';
    });
    require<Mistake>(end != rest_.begin(), "expected a name or a number");
    return skip(end - rest_.begin());
  }

  Constant expression(int least_precedence = 0) {
    Constant value = operand();
    for (;;) {
      const auto* next = std::ranges::find_if(
          operators, [&](const Operator& known) { return rest_.starts_with(known.symbol); });
      if (next == operators.end() || next->precedence < least_precedence) return value;
      skip(next->symbol.size());
      value = next->apply(value, expression(next->precedence + 1));
    }
  }

  /// An expression that nothing follows.
  Constant last_expression() {
    Constant value = expression();
    require<Mistake>(is_done(), "did not expect {}", rest_);
    return value;
  }

 private:
  std::string_view skip(std::size_t count) {
    const std::string_view skipped = rest_.substr(0, count);
    rest_ = trimmed(rest_.substr(count));
    return skipped;
  }

  Constant operand() {
    if (accept("!")) return static_cast<std::int64_t>(number_of(operand()) == 0);
    if (accept("(")) {
      Constant value = expression();
      expect(")");
      return value;
    }
    if (rest_.starts_with('"')) {
      const std::size_t end = rest_.find('"', 1);
      require<Mistake>(end != std::string_view::npos, "a text does not end");
      return std::string(skip(end + 1).substr(1, end - 1));
    }
    const std::string_view word = name();
    std::int64_t number = 0;
    if (std::from_chars(word.begin(), word.end(), number).ptr == word.end()) return number;
    return scope_.find(word);
  }

  std::string_view rest_;
  const Scope& scope_;
};

using Lines = std::span<const std::string_view>;

/// "if" for "  #if x", and nothing for a line of WGSL.
std::string_view directive_of(std::string_view line) {
  line = trimmed(line);
  return line.starts_with('#') ? line.substr(1, line.find(' ') - 1) : "";
}

/// The #elif, #else or #end that answers the directive at `opening`.
std::size_t next_clause(Lines lines, std::size_t opening) {
  int depth = 0;
  for (std::size_t at = opening + 1; at < lines.size(); ++at) {
    const std::string_view directive = directive_of(lines[at]);
    if (depth == 0 && (directive == "end" || directive == "elif" || directive == "else")) return at;
    if (directive == "if" || directive == "for") ++depth;
    if (directive == "end") --depth;
  }
  fail<Mistake>("it has no #end");
}

class Renderer {
 public:
  Renderer(const Constants& constants, std::span<const ShaderFile> files)
      : scope_{constants, {}}, files_(files) {}

  void render_file(std::string_view name) {
    const auto file = std::ranges::find(files_, name, &ShaderFile::name);
    require<DeviceError>(file != files_.end(), "webgpu: there is no shader {}", name);
    const std::vector<std::string_view> lines = split(file->text, '\n');
    render_lines(name, lines, 0, lines.size());
  }

  std::string take_output() { return std::move(output_); }

 private:
  void render_lines(std::string_view file, Lines lines, std::size_t first, std::size_t end) {
    for (std::size_t at = first; at < end; ++at) {
      try {
        at = render_statement(file, lines, at);
      } catch (const Mistake& mistake) {
        fail<DeviceError>("webgpu: {}:{}: {}", file, at + 1, mistake.what());
      }
    }
  }

  /// Returns the statement's last line.
  std::size_t render_statement(std::string_view file, Lines lines, std::size_t at) {
    const std::string_view directive = directive_of(lines[at]);
    if (directive == "if") return render_choice(file, lines, at);
    if (directive == "for") return render_loop(file, lines, at);
    if (directive.empty()) {
      const std::string_view code = trimmed(lines[at]);
      if (!code.empty() && !code.starts_with("//")) output_ += expanded(lines[at]) + '\n';
      return at;
    }
    const std::string text = argument_of(lines[at]);
    Parser parser(text, scope_);
    require<Mistake>(directive == "let" || directive == "include", "stray #{}", directive);
    if (directive == "let") {
      assign(parser);
    } else {
      include(parser);
    }
    require<Mistake>(parser.is_done(), "the line goes on too long");
    return at;
  }

  std::size_t render_choice(std::string_view file, Lines lines, std::size_t clause) {
    bool is_decided = false;
    while (directive_of(lines[clause]) != "end") {
      const std::size_t next = next_clause(lines, clause);
      if (!is_decided && (directive_of(lines[clause]) == "else" ||
                          number_of(value_of(argument_of(lines[clause]))) != 0)) {
        is_decided = true;
        render_lines(file, lines, clause + 1, next);
      }
      clause = next;
    }
    return clause;
  }

  std::size_t render_loop(std::string_view file, Lines lines, std::size_t opening) {
    const std::size_t end = next_clause(lines, opening);
    const std::string text = argument_of(lines[opening]);
    Parser parser(text, scope_);
    const std::string_view name = parser.name();
    parser.expect("in ");
    const Constant range = parser.last_expression();

    const std::size_t outer = scope_.locals.size();
    const auto repeat = [&](Constant value) {
      scope_.locals.emplace_back(name, std::move(value));
      render_lines(file, lines, opening + 1, end);
      scope_.locals.resize(outer);
    };
    if (const auto* words = std::get_if<std::string>(&range)) {
      for (const std::string_view word : split(*words, ' ')) repeat(std::string(word));
    } else {
      for (std::int64_t index = 0; index < number_of(range); ++index) repeat(index);
    }
    return end;
  }

  void assign(Parser& parser) {
    const std::string_view name = parser.name();
    parser.expect("=");
    Constant value = parser.expression();
    scope_.locals.emplace_back(name, std::move(value));
  }

  void include(Parser& parser) {
    const std::string file = text_of(parser.expression());
    if (parser.is_done() && !included_.insert(file).second) return;
    const std::size_t outer = scope_.locals.size();
    for (bool has_more = !parser.is_done(); has_more; has_more = parser.accept(",")) assign(parser);
    render_file(file);
    scope_.locals.resize(outer);
  }

  Constant value_of(std::string_view text) const { return Parser(text, scope_).last_expression(); }

  std::string argument_of(std::string_view line) const {
    return expanded(trimmed(line).substr(1 + directive_of(line).size()));
  }

  /// From the right, so that inner expressions go first and what they give is left alone.
  std::string expanded(std::string_view line) const {
    std::string text(line);
    for (std::size_t start = text.rfind("${"); start != std::string::npos;) {
      const std::size_t end = text.find('}', start);
      require<Mistake>(end != std::string::npos, "an expression does not end");
      const Constant value = value_of(std::string_view(text).substr(start + 2, end - start - 2));
      text.replace(start, end + 1 - start, text_of(value));
      start = start == 0 ? std::string::npos : text.rfind("${", start - 1);
    }
    return text;
  }

  Scope scope_;
  std::span<const ShaderFile> files_;
  std::set<std::string> included_;
  std::string output_;
};

}  // namespace

std::string render(std::string_view file, const Constants& constants,
                   std::span<const ShaderFile> files) {
  Renderer renderer(constants, files);
  renderer.render_file(file);
  return renderer.take_output();
}

}  // namespace tenslet::webgpu
