#include "grammar/string_formats.hpp"

#include <fmt/core.h>

namespace tenslet::models {
namespace {

std::string date() {
  const std::string usual_day =
      R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  const std::string by_four = "[2468][048]|[13579][26]";
  return fmt::format(R"(([1-9]\d{{3}}-({0})|([1-9]\d(0[48]|{1})|({1})00)-02-29))", usual_day,
                     by_four);
}

/// The groups of an address that "::" shortens are at most seven.
std::string ipv6() {
  const auto groups = [](int least, int most) {
    return fmt::format("([0-9a-f]{{1,4}}(:[0-9a-f]{{1,4}}){{{},{}}})", least - 1, most - 1);
  };
  std::string forms = fmt::format("{}|::{}?|{}::", groups(8, 8), groups(1, 7), groups(7, 7));
  for (int before = 1; before < 7; ++before) {
    forms += fmt::format("|{}::{}?", groups(before, before), groups(1, 7 - before));
  }
  return forms;
}

std::map<std::string, std::string> make_formats() {
  const std::string hours = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = hours + R"(:[0-5]\d(\.\d{1,6})?(Z|[-+])" + hours + ")";
  const std::string period = R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,6}D)?)?|\d{1,4}M(\d{1,6}D)?|\d{1,6}D))";
  const std::string label = "[a-zA-Z0-9]{1,20}(-[a-zA-Z0-9]{1,20}){0,2}";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string mailbox = R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2})";
  std::map<std::string, std::string> formats{
      {"date", date()},
      {"date-time", date() + "T" + time},
      {"duration", fmt::format(R"(P({0}({1})?|{1}|\d{{1,4}}W))", days, period)},
      {"email", mailbox + "@(" + label + R"(\.){1,2}[a-z]{2,20})"},
      {"hostname", label + R"((\.)" + label + "){0,3}"},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"ipv6", ipv6()},
      {"time", time},
      {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"},
  };
  for (auto& [name, pattern] : formats) pattern = fmt::format("^({})$", pattern);
  return formats;
}

}  // namespace

const std::map<std::string, std::string>& string_formats() {
  static const std::map<std::string, std::string> formats = make_formats();
  return formats;
}

}  // namespace tenslet::models
