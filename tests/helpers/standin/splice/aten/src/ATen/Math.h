#pragma once

namespace at {
inline int rounded(int x) { return x / 2 * 2; }
}
