// Logs where a test listens and where it connects. A server that is not the test's own, such as a
// daemon or another machine, may run the checkout's code unseen.
#include "shared.h"

#include <arpa/inet.h>
#include <stddef.h>
#include <sys/un.h>

static void log_address(const char *kind, const struct sockaddr *address, socklen_t length) {
  char text[sizeof(struct sockaddr_un)] = {0};
  int port = 0;
  if (address->sa_family == AF_UNIX) {
    size_t start = offsetof(struct sockaddr_un, sun_path);
    if (length > start && length <= sizeof text)
      memcpy(text, (const char *)address + start, length - start);
    if (!text[0]) text[0] = '@';  // An abstract name.
  } else if (address->sa_family == AF_INET) {
    const struct sockaddr_in *in = (const void *)address;
    port = ntohs(in->sin_port);
    inet_ntop(AF_INET, &in->sin_addr, text, sizeof text);
  } else if (address->sa_family == AF_INET6) {
    const struct sockaddr_in6 *in = (const void *)address;
    port = ntohs(in->sin6_port);
    inet_ntop(AF_INET6, &in->sin6_addr, text, sizeof text);
  } else {
    return;
  }
  log_event(kind, port, text);
}

EXPORT int bind(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
  int result = NEXT(bind)(socket, address, length), saved = errno;
  struct sockaddr_storage bound;  // The kernel may have chosen the port.
  length = sizeof bound;
  if (!result && !getsockname(socket, (struct sockaddr *)&bound, &length))
    log_address("bind", (struct sockaddr *)&bound, length);
  errno = saved;
  return result;
}

EXPORT int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
  int result = NEXT(connect)(socket, address, length), saved = errno;
  if (!result || saved == EINPROGRESS || saved == EINTR)
    log_address("connect", address.__sockaddr__, length);
  errno = saved;
  return result;
}
