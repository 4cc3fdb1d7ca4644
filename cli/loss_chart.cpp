#include "loss_chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tenslet::cli {
namespace {

constexpr const char* training_colour = "#2563eb";
constexpr const char* held_out_colour = "#c2410c";

struct Point {
  double step;
  double loss;
};

/// Round numbers that cover a range of values, and where they fall on the page.
class Axis {
 public:
  Axis(double low, double high, double least_tick, double start, double end)
      : start_(start), end_(end) {
    const double rough = std::max((high - low) / 6, least_tick);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    tick_ = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    first_ = std::floor(low / tick_);
    count_ = std::max(1, static_cast<int>(std::ceil(high / tick_) - first_));
  }

  int count() const { return count_; }
  double tick(int number) const { return (first_ + number) * tick_; }
  double place(double value) const {
    return start_ + (value / tick_ - first_) / count_ * (end_ - start_);
  }

 private:
  double start_;
  double end_;
  double tick_;
  double first_;
  int count_;
};

/// A long run's steps are averaged in groups, since there are only so many pixels.
std::vector<Point> training_points(const std::vector<float>& losses) {
  const std::size_t group = losses.size() / 600 + 1;
  std::vector<Point> points;
  for (std::size_t first = 0; first < losses.size(); first += group) {
    const std::span part = std::span(losses).subspan(first, std::min(group, losses.size() - first));
    points.push_back(
        {static_cast<double>(first + part.size()),
         std::accumulate(part.begin(), part.end(), 0.0) / static_cast<double>(part.size())});
  }
  return points;
}

std::string label(double x, double y, std::string_view anchor, std::string_view text,
                  std::string_view colour = "#333") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)"
                     "\n",
                     x, y, anchor, colour, text);
}

}  // namespace

std::string loss_chart(const models::Trainer& trainer) {
  const std::vector<Point> training = training_points(trainer.losses());
  std::vector<Point> held_out;
  for (const auto& [step, loss] : trainer.evaluations()) {
    held_out.push_back({static_cast<double>(step), loss});
  }
  std::vector<Point> all = training;
  all.insert(all.end(), held_out.begin(), held_out.end());
  if (all.empty()) all.push_back({0, 0});
  const auto [lowest, highest] = std::ranges::minmax(all, {}, &Point::loss);
  const Axis x(0, static_cast<double>(trainer.losses().size()), 1, 64, 696);
  const Axis y(lowest.loss, highest.loss, 0.001, 350, 44);

  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="720" height="400" font-family="sans-serif" font-size="13">
<rect width="720" height="400" fill="white"/>
)";
  for (int tick = 0; tick <= y.count(); ++tick) {
    const double height = y.place(y.tick(tick));
    svg += fmt::format(R"(<path d="M64 {:.1f}H696" stroke="#ddd"/>)", height);
    svg += label(56, height + 4, "end", fmt::format("{:g}", y.tick(tick)));
  }
  for (int tick = 0; tick <= x.count(); ++tick) {
    svg += label(x.place(x.tick(tick)), 370, "middle", fmt::format("{:.0f}", x.tick(tick)));
  }
  svg += label(380, 392, "middle", "step") + label(64, 26, "start", "Loss, in nats a token");
  svg += label(620, 26, "end", "training", training_colour) +
         label(696, 26, "end", trainer.held_out_rows() > 0 ? "held out" : "all the data",
               held_out_colour);

  const auto draw = [&](const std::vector<Point>& points, std::string_view colour) {
    svg += fmt::format(R"(<polyline fill="none" stroke="{}" stroke-width="1.5" points=")", colour);
    for (const Point& point : points)
      svg += fmt::format("{:.1f},{:.1f} ", x.place(point.step), y.place(point.loss));
    svg += "\"/>\n";
  };
  draw(training, training_colour);
  draw(held_out, held_out_colour);
  for (const Point& point : held_out) {
    svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}"/>)",
                       x.place(point.step), y.place(point.loss), held_out_colour);
  }
  return svg + "\n</svg>\n";
}

}  // namespace tenslet::cli
