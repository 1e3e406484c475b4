#include "client/render/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "common/base/text.h"

namespace gpulane {
namespace {

using Style = Chart::Plot::Style;

constexpr double kPlotLeft = 78;
constexpr double kPlotRight = 690;
constexpr double kPlotTop = 26;
constexpr double kPlotBottom = 300;

// Okabe and Ito's, which people with colour blindness can tell apart. Dashes tell the later rounds.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                 "#e69f00", "#56b4e9", "#882255", "#6b6b00"};

class Scale {
 public:
  Scale(const Chart::Axis& axis, const std::vector<double>& values, double from, double to)
      : logarithmic_(axis.logarithmic), from_(from), to_(to) {
    const auto [least, most] = std::ranges::minmax(values);
    const double margin = std::max(0.03 * (Warp(most) - Warp(least)),
                                   logarithmic_ ? 0.02 : std::max(1e-3, 1e-12 * std::abs(most)));
    low_ = Warp(least) - margin;
    high_ = Warp(most) + margin;
  }

  double Place(double value) const {
    return from_ + (to_ - from_) * (Warp(value) - low_) / (high_ - low_);
  }

  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    if (logarithmic_ && high_ - low_ > 0.8) {
      for (auto power = static_cast<int>(std::floor(low_)); power <= high_; ++power) {
        for (const double digit : {1, 2, 5}) {
          const double tick = digit * std::pow(10, power);
          if ((digit == 1 || high_ - low_ < 2.8) && low_ <= Warp(tick) && Warp(tick) <= high_)
            ticks.push_back(tick);
        }
      }
      return ticks;
    }
    const double least = logarithmic_ ? std::pow(10, low_) : low_;
    const double most = logarithmic_ ? std::pow(10, high_) : high_;
    double step = std::pow(10, std::floor(std::log10((most - least) / 7)));
    for (const double factor : {2.0, 2.5, 2.0}) step *= (most - least) / step > 7 ? factor : 1;
    for (int i = 0; i < 8 && (std::ceil(least / step) + i) * step <= most; ++i)
      ticks.push_back((std::ceil(least / step) + i) * step + 0.0);
    return ticks;
  }

 private:
  double Warp(double value) const { return logarithmic_ ? std::log10(value) : value; }

  bool logarithmic_;
  double from_;
  double to_;
  double low_ = 0;
  double high_ = 0;
};

bool Fits(const Chart::Axis& axis, double value) {
  return std::abs(value) < 1e18 && (!axis.logarithmic || value > 1e-18);
}

std::string Shapes(const Chart::Plot& plot, const std::vector<Chart::Point>& places) {
  const std::string colour = plot.colour < 0 ? "#555" : kColours.at(plot.colour % kColours.size());
  const std::string title = plot.label.empty() ? "" : "<title>" + HtmlText(plot.label) + "</title>";
  const bool later_round = std::cmp_greater_equal(plot.colour, kColours.size());
  std::string svg;
  if (plot.style == Style::kDot || plot.style == Style::kRing || places.size() == 1) {
    for (const auto& [x, y] : places) {
      const double radius = plot.style == Style::kDot ? 6.5 : 4;
      svg += fmt::format(
          R"(<rect x="{:.1f}" y="{:.1f}" width="{:g}" height="{:g}" rx="{:g}" stroke="{}" stroke-width="2" fill="{}">{}</rect>)",
          x - radius, y - radius, 2 * radius, 2 * radius, later_round ? 0 : radius, colour,
          plot.style == Style::kRing ? "none" : colour, title);
    }
    return svg;
  }
  for (const auto& [x, y] : places) svg += fmt::format("{:.1f},{:.1f} ", x, y);
  return fmt::format(
      R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="{}"{}>{}</polyline>)",
      Trim(svg), colour, plot.style == Style::kLine ? 2 : 1,
      plot.style == Style::kGuide || later_round || (plot.colour < 0 && plot.style == Style::kLine)
          ? R"( stroke-dasharray="5 3")"
          : "",
      title);
}

std::string Frame(const Chart& chart, const Scale& x, const Scale& y) {
  std::string svg;
  for (const double tick : x.Ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4}</text>)",
        x.Place(tick), kPlotTop, kPlotBottom, kPlotBottom + 18, HtmlText(chart.x.label(tick)));
  }
  for (const double tick : y.Ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text x="{3}" y="{0:.1f}" dy="4" text-anchor="end">{4}</text>)",
        y.Place(tick), kPlotLeft, kPlotRight, kPlotLeft - 6, HtmlText(chart.y.label(tick)));
  }
  return svg +
         fmt::format(
             R"svg(<path class="axis" d="M{} {}V{}H{}"/><text x="{}" y="{}" text-anchor="middle">{}</text><text transform="translate(13 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
             kPlotLeft, kPlotTop, kPlotBottom, kPlotRight, (kPlotLeft + kPlotRight) / 2,
             kPlotBottom + 40, HtmlText(chart.x.title), (kPlotTop + kPlotBottom) / 2,
             HtmlText(chart.y.title));
}

// A label has the room up to the next mark.
std::string Rules(std::vector<Chart::Mark> marks, const Scale& x) {
  constexpr double kLetterWidth = 6.6;
  std::ranges::stable_sort(marks, {}, &Chart::Mark::x);
  std::string svg;
  for (size_t i = 0; i < marks.size(); ++i) {
    const double place = x.Place(marks[i].x);
    const double room = (i + 1 < marks.size() ? x.Place(marks[i + 1].x) : kPlotRight + 30) - place;
    svg += fmt::format(
        R"(<g><title>{}</title><path class="mark" d="M{:.1f} {}V{}"/><text x="{:.1f}" y="{}">{}</text></g>)",
        HtmlText(marks[i].detail), place, kPlotTop - 16, kPlotBottom, place + 3, kPlotTop - 6,
        HtmlText(Clipped(Printable(marks[i].label), static_cast<size_t>(room / kLetterWidth))));
  }
  return svg;
}

}  // namespace

std::string Chart::ToHtml() const {
  std::vector<Plot> shown = plots;
  std::vector<double> across;
  std::vector<double> up;
  for (Plot& plot : shown) {
    std::erase_if(plot.points,
                  [&](const Point& point) { return !Fits(x, point.x) || !Fits(y, point.y); });
    for (const Point& point : plot.points) {
      across.push_back(point.x);
      up.push_back(point.y);
    }
  }
  if (across.empty()) return "";
  std::vector<Mark> rules = marks;
  std::erase_if(rules, [&](const Mark& mark) { return !Fits(x, mark.x); });
  for (const Mark& mark : rules) across.push_back(mark.x);
  const Scale x_scale(x, across, kPlotLeft, kPlotRight);
  const Scale y_scale(y, up, kPlotBottom, kPlotTop);

  std::string svg = Frame(*this, x_scale, y_scale) + "\n" + Rules(rules, x_scale);
  std::string legend;
  for (Plot& plot : shown) {
    if (plot.points.empty()) continue;
    for (Point& point : plot.points) point = {x_scale.Place(point.x), y_scale.Place(point.y)};
    svg += "\n" + Shapes(plot, plot.points);
    if (plot.label.empty()) continue;
    const bool round = plot.style == Style::kDot || plot.style == Style::kRing;
    legend += fmt::format(
        R"(<li><svg width="24" height="16">{}</svg> {}</li>)",
        Shapes(plot, round ? std::vector<Point>{{12, 8}} : std::vector<Point>{{0, 8}, {24, 8}}),
        HtmlText(plot.label));
  }
  return fmt::format(
      "<h2>{0}</h2>\n<p>{1}</p>\n<figure><svg viewBox=\"0 0 720 348\" role=\"img\" "
      "aria-label=\"{0}\">\n{2}\n</svg><ul>{3}</ul></figure>\n",
      HtmlText(title), HtmlText(caption), svg, legend);
}

}  // namespace gpulane
