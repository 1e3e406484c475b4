// How the pool changes a program's handles. The preload library defines these; libgpulane by itself
// confines nothing.
#pragma once

#include <cuda.h>

namespace gpulane {

bool Preloaded();

// What the driver must be given in place of the program's context or stream.
CUcontext Confined(CUcontext context);
CUstream Confined(CUstream stream);

// Whether work in this context of the driver's keeps to the pool, if the grant has one.
bool KeepsToPool(CUcontext context);

}  // namespace gpulane
