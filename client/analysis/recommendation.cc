#include "client/analysis/recommendation.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/analysis/noise.h"
#include "client/analysis/verdict.h"
#include "common/base/text.h"

namespace gpulane {
namespace {

using Results = std::vector<const v1::PolicyResult*>;

// Tails this close are a tie however well they are measured, and bulk throughput decides it.
constexpr double kTie = 1.15;
constexpr const char* kUsualPolicy = "protect";

bool TailIsNoWorse(const v1::PolicyResult& one, const v1::PolicyResult& other) {
  return one.p99_ratio() <= other.p99_ratio() * kTie;
}

// Those that no other beats beyond noise: first in the tail, and then, with a tail as good, in what
// it leaves bulk.
Results Unbeaten(Results results) {
  const Results all = results;
  std::erase_if(results, [&](const v1::PolicyResult* one) {
    return std::ranges::any_of(all, [&](const v1::PolicyResult* rival) {
      return !TailIsNoWorse(*one, *rival) && ClearlyShorterTail(*rival, *one);
    });
  });
  // Only an unbeaten one counts as a rival, or a chain of ties could lead to a much longer tail.
  std::ranges::stable_sort(results, std::greater(), &v1::PolicyResult::bulk_kept);
  Results unbeaten;
  for (const v1::PolicyResult* one : results) {
    const auto beats = [&](const v1::PolicyResult* rival) {
      return TailIsNoWorse(*rival, *one) && ClearlyKeepsMore(*rival, *one);
    };
    if (std::ranges::none_of(unbeaten, beats)) unbeaten.push_back(one);
  }
  return unbeaten;
}

// Where the best are alike in both figures, there is no reason to leave the default.
const v1::PolicyResult* UsualAmong(const Results& best) {
  if (std::ranges::count(best, kUsualPolicy, &v1::PolicyResult::policy) != 1) return nullptr;
  const v1::PolicyResult* usual = *std::ranges::find(best, kUsualPolicy, &v1::PolicyResult::policy);
  const auto better = [&](const v1::PolicyResult* other) {
    return !TailIsNoWorse(*usual, *other) ||
           other->bulk_kept() > usual->bulk_kept() + 3 * kKeptResolution;
  };
  return std::ranges::any_of(best, better) ? nullptr : usual;
}

std::string CannotTell(const Results& best, bool others_beaten) {
  std::vector<std::string> figures;
  std::vector<std::string> policies;
  for (const v1::PolicyResult* one : best) {
    figures.push_back(fmt::format("{} ({}, bulk keeps {})", LabelOf(*one),
                                  RatioText(one->p99_ratio()), KeptText(one->bulk_kept())));
    if (std::ranges::count(policies, one->policy()) == 0) policies.push_back(one->policy());
  }
  return fmt::format(
      "Cannot tell which to pick: {}the differences that would decide between {} are within the "
      "noise. To find out, run it again with --policies {} --repeats {}, and a longer --duration "
      "or load.",
      others_beaten ? "the others are worse, but " : "", Listed(figures), Join(policies, ","),
      std::max(5, 2 * best[0]->runs_size()));
}

}  // namespace

void Recommend(v1::Evaluation& evaluation) {
  if (evaluation.cpu_figures()) {
    evaluation.set_recommendation(
        "CPU figures say nothing about which GPU policy to pick; run this on a GPU node for that.");
    return;
  }
  Results fit;
  for (const v1::PolicyResult& result : evaluation.results()) {
    if (result.has_p99_ratio() && Sound(result)) fit.push_back(&result);
  }
  if (fit.empty()) {
    evaluation.set_recommendation(
        "No policy can be recommended: each dropped jobs, finished too few, or was not in force. "
        "See the notes.");
    return;
  }
  const Results best = Unbeaten(fit);
  const bool others_beaten = best.size() < fit.size();
  const v1::PolicyResult* pick = best.size() == 1 ? best[0] : nullptr;
  if (pick == nullptr && others_beaten) pick = UsualAmong(best);
  if (pick == nullptr) return evaluation.set_recommendation(CannotTell(best, others_beaten));

  std::vector<std::string> equals;
  for (const v1::PolicyResult* other : best) {
    if (other != pick) equals.push_back(LabelOf(*other));
  }
  evaluation.set_recommended(pick->policy());
  evaluation.set_recommendation(fmt::format(
      "Pick {}: realtime {}p99 is {} its p99 alone, and bulk keeps {} (`gpuctl policy set {}`).{}",
      LabelOf(*pick), SeesOnlyBursts(*pick) ? "burst " : "", RatioText(pick->p99_ratio()),
      KeptText(pick->bulk_kept()), pick->policy(),
      equals.empty()
          ? ""
          : fmt::format(" It is the default, and within the noise of {}.", Listed(equals))));
}

}  // namespace gpulane
