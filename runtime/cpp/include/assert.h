// A failed assertion ends the vertex with an error, and not the process. Like the standard header, this has no guard.
#undef assert

#ifdef NDEBUG
#define assert(...) static_cast<void>(0)
#else
// NOLINTNEXTLINE(readability-redundant-declaration): it also has to compile alone.
extern "C" [[noreturn]] void tilerun_assertion(const char *condition, const char *file, unsigned line);
#define assert(...) (static_cast<bool>(__VA_ARGS__) ? void() : tilerun_assertion(#__VA_ARGS__, __FILE__, __LINE__))
#endif
