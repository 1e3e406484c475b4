// Draws lines and points as SVG. Pure.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace gpulane {

struct Chart {
  struct Axis {
    std::string title;
    bool logarithmic = false;
    std::function<std::string(double)> label;
  };
  struct Point {
    double x = 0;
    double y = 0;
  };
  struct Plot {
    enum class Style { kLine, kFaintLine, kDot, kRing, kGuide };

    std::string label;  // For the legend, if it is not empty.
    std::vector<Point> points;
    int colour = -1;  // From 0; -1 is for a baseline.
    Style style = Style::kLine;
  };
  // A vertical rule.
  struct Mark {
    double x = 0;
    std::string label;
    std::string detail;  // Shown under the pointer.
  };

  std::string title;
  std::string caption;
  Axis x;
  Axis y;
  std::vector<Plot> plots;
  std::vector<Mark> marks;

  // A <figure> with its legend; empty if there is nothing to draw. Points that an axis cannot show
  // are left out.
  std::string ToHtml() const;
};

}  // namespace gpulane
