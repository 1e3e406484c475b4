#pragma once

#include <pthread.h>

#include <deque>
#include <list>
#include <set>

#include "common/base/mutex.h"
#include "worker/agent/agent.h"
#include "worker/agent/mechanisms/collectives.h"
#include "worker/agent/mechanisms/gate/launch_pacer.h"
#include "worker/preload/bursts.h"
#include "worker/preload/call.h"
#include "worker/preload/rhythm.h"

namespace gpulane::preload {

// Follows the work that a program puts on its streams: puts gate waits before bulk work, and finds
// out when all work has ended, whether or not the program waits for it. Thread-safe. No lock that a
// launch takes is held across a driver call that could block.
class Traffic : public Agent::Watcher {
 private:
  struct Track;

 public:
  struct Work {
    uint64_t what = 0;  // See LaunchPacer::Decide.
    uint64_t size = 0;
    bool copy = false;
    bool graph = false;
    uint64_t sms = UINT64_MAX;  // On this many, none of its blocks waits for another's end.
    bool long_copy = false;     // It keeps a copy engine busy, and no SM.
    bool collective = false;
  };

  // Surrounds the call that puts the work on the stream.
  class GatedLaunch {
   public:
    GatedLaunch(Traffic& traffic, CUstream stream, const Work& work);
    GatedLaunch(const GatedLaunch&) = delete;
    GatedLaunch& operator=(const GatedLaunch&) = delete;
    ~GatedLaunch();

    // Once the work is on the stream: adds what helps a realtime worker's work along.
    void Follow(const Work& work) const;

   private:
    Traffic& traffic_;
    ThisThread& thread_ = ThisThread::Get();
    Track* track_ = nullptr;  // Null if the work goes into a graph, or cannot be followed.
    bool late_ = false;       // The process is exiting, and nobody else will wait for this work.
    bool resident_ = false;   // It opens no burst, and only a drain waits for it.
    int64_t began_ns_ = 0;
    uint64_t sample_ = 0;
    CUevent sample_start_ = nullptr;
    uint32_t collective_number_ = 0;
  };

  explicit Traffic(Agent& agent);

  // Whether bulk's large copies, or else its large fills, are to be cut into pieces.
  bool Cuts(bool copies) const;

  // The program has waited for what it had launched by `mark`: on a stream of the current context,
  // or with a null stream on all of that context's.
  uint64_t mark() const { return returned_.load(); }
  void Synchronized(uint64_t mark, CUcontext context, CUstream stream);

  // The program asks after its work, and may go on asking until it next launches.
  void NotePoll() {
    bursts_.NoteWait();
    const int64_t now_ns = NowNs();
    rhythm_.NoteWait(now_ns);
    ThisThread::Get().clock.Stop(now_ns);
  }
  // Makes a call that waits for some of its work.
  int Await(const Call& call) {
    NotePoll();
    const int result = call.Forward();
    const int64_t now_ns = NowNs();
    rhythm_.NoteWait(now_ns);
    ThisThread::Get().clock.Run(now_ns);
    return result;
  }

  // The driver has refused some work, perhaps because the context has had a fault.
  void NoteFailure() { must_ask_ = true; }

  // Asking after a stream would spoil a capture that it is part of, so none is asked meanwhile.
  void SetCapturing(CUstream origin, bool capturing);

  Seen Tend() override;
  bool TendGate(int64_t now_ns) override;
  bool Launching() override { return begun_ != returned_; }
  bool Idle() override;
  void Forget(const Context& context) override;
  void Forget(CUstream stream) override;

 private:
  struct Track {
    Context* context = nullptr;
    CUstream stream = nullptr;  // Null once it has been destroyed.
    pthread_t thread = 0;       // For CU_STREAM_PER_THREAD.
    // Follows the last work, where the stream itself cannot be asked from another thread.
    cuda::Event tail;
    uint32_t calls = 0;    // In progress.
    uint64_t last = 0;     // The mark after its latest work; 0 if that has ended.
    bool copying = false;  // Whether that work is a copy.
    LaunchPacer::Pace pace;
    // Bulk: the weakest level of the gate that its work in flight was launched at. If the gate has
    // risen since, `fence` comes after the last such work.
    abi::GateLevel level = abi::kAllGated;
    abi::GateLevel fence_level = abi::kUngated;
    CUevent fence = nullptr;

    bool busy() const { return calls > 0 || last != 0; }
    bool Is(CUstream other) const;
  };
  struct Sample {
    Context* context;
    uint64_t key;
    CUevent start;
    CUevent end;
  };

  // For a launch that has been counted in `begun_`, which it is not while it waits.
  void HoldForPause(bool collective);
  // Bulk: before which launches its streams wait at the gate.
  LaunchPacer::Decision Pace(Track& track, const Work& work, bool collective) REQUIRES(mutex_);
  void WaitAtGate(Context& context, CUstream stream, int64_t length_ns);
  // Whether a short time slice interrupts copies, and the gate need not hold them.
  bool CopiesYield() const;
  // Null if the work goes into a graph, or cannot be followed.
  Context* ContextFor(CUstream stream, const Work& work);
  Track& TrackOf(Context& context, CUstream stream) REQUIRES(mutex_);
  void PutFence(Track& track, abi::GateLevel level);
  void DropFence(Track& track);
  void FollowBacklog();
  void LeaveBacklog(Track& track);
  template <typename Predicate>
  void EraseTracks(Predicate doomed) REQUIRES(mutex_);
  bool AskStreams();
  bool ReadSamples();
  void RecordBursts();

  Agent& agent_;
  std::atomic<uint64_t> begun_ = 0;
  std::atomic<uint64_t> returned_ = 0;  // Written under `mutex_`.
  std::atomic<bool> must_ask_ = false;  // See ContextFor.
  std::atomic<bool> graphs_have_collectives_ = false;
  Collectives collectives_{agent_.membership, Agent::Of(0).membership.channel()};

  Mutex mutex_;
  std::list<Track> tracks_
      LOCKED_BY(mutex_);  // The latest first. Only a thread that has paused the agent removes any.
  Bursts bursts_{agent_};
  Rhythm rhythm_;
  LaunchPacer pacer_ LOCKED_BY(mutex_);
  std::deque<Sample> samples_ LOCKED_BY(mutex_);

  // For the agent's thread, or one that has paused it.
  std::set<std::pair<CUstream, pthread_t>> captures_;
  uint64_t seen_ = 0;
};

}  // namespace gpulane::preload
