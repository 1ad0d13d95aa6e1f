#define STUB 1
