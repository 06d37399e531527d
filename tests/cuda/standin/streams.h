// What streams, events, captures and graphs know of each other.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>

#include "standin.h"

// Guards all that is declared here. A function whose comment says "locked" needs it held.
extern std::mutex streams_lock;

using Marker = std::shared_ptr<bool>;  // true once its step has ended

struct Step {
    std::function<void()> action = [] {};  // throws the CUresult of a fault
    bool is_kernel = false;
    std::vector<Marker> after = {};
    Marker ended = std::make_shared<bool>(false);
};

// Its steps run in the order in which they were captured, which satisfies every dependency.
struct CUgraph_st {
    std::vector<Step> steps;
    std::vector<std::shared_ptr<void>> user_objects;
    std::vector<std::shared_ptr<CUgraphNode_st>> nodes;  // of those that were added by hand
};

struct CUgraphExec_st {
    std::shared_ptr<const CUgraph_st> graph;  // a copy, which unfinished launches share
    Marker last_launch;
};

struct Capture;

// Where a stream or an event stands in a capture.
struct CapturePoint {
    std::weak_ptr<Capture> capture;  // expires when the capture ends
    std::set<size_t> follows;        // indices of the graph's steps
};

struct CUstream_st {
    unsigned long long id;
    int priority;
    bool blocking;           // it and the legacy stream wait for each other
    std::deque<Step> steps;  // the first is running
    CapturePoint point;
    bool destroyed, had_kernel, used_compute_queue;
};

// streams.cpp
// Locked. Checks a handle, and replaces that of a default stream with the stream itself.
CUresult resolve(CUstream& stream);
bool is_legacy(CUstream resolved);
// Gives up when a fault comes to light.
CUresult wait_until(std::unique_lock<std::mutex>& held, const std::function<bool()>& met);
// Runs `use` locked, with the resolved stream, once nothing stalls it and it has room for a step.
CUresult with_room(CUstream stream, const std::function<CUresult(CUstream)>& use);
// Inside with_room. On a capturing stream, this records the step instead.
CUresult append(CUstream stream, Step step);

// nodes.cpp
void deal_grid_ids(CUgraph graph);

// capture.cpp, all locked
bool is_capturing(const CapturePoint& point);
CUresult record(CapturePoint& point, Step step);
// Makes a stream depend on a captured event, which draws it into that capture.
CUresult join(CUstream stream, const CapturePoint& event);
// These three invalidate the captures concerned, and return what the offending call should.
CUresult invalidate(const CapturePoint& point, CUresult code);
CUresult refuse_during_any_capture();
CUresult refuse_implicit_dependency(CUstream stream);  // of the legacy stream on a capturing one
