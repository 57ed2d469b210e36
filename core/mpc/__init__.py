"""Semi-honest two-party computation. Both parties call the same function with their own shares.

Create a `session.Session` over a `channel.Channel`. `psi` matches IDs by private set intersection,
`products` computes shares of scalar products, and `circuits` and `oblivious` compute on `shares`.
The session reports each disclosure before it is made. The other modules are their building blocks.

The adversary is one semi-honest party: it follows the protocol and analyses its view. A malicious
party can falsify results and learn more. The channel must be private and authenticated. This
package has not been audited. From duobayes it imports only `core.errors` and `core.progress`.
"""
