# METADATA
# title: supervised-writes
# description: Any write under `supervised` needs the requester's manager.
package kernos.policies["supervised-writes"]

import data.kernos.supervision

require_approval contains supervision.write_approval
