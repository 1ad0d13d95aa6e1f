#pragma once

namespace at {
inline int arity() { return 2; }
}
