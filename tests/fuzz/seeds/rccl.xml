<system version="2">
<cpu numaid="0" affinity="000000ff" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
<pci busid="0000:01:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
<pci busid="0000:03:00.0" class="0x120000"><gpu gcn="gfx942">
<xgmi target="0000:04:00.0" count="1" tclass="0x120000"/>
<xgmi target="0000:83:00.0" count="2" tclass="0x120000"/>
</gpu></pci>
<pci busid="0000:04:00.0" class="0x120000"><gpu gcn="gfx942">
<xgmi target="0000:03:00.0" count="1" tclass="0x120000"/>
<nvlink target="0000:ff:00.0" count="4" tclass="0x068000"/>
</gpu></pci>
<pci busid="0000:05:00.0"><nic><net name="ionic_0" speed="400000" port="1"/></nic></pci>
<pci busid="0000:06:00.0" class="0x010802"/>
</pci>
</cpu>
<cpu numaid="1" affinity="0000ff00">
<pci busid="0000:83:00.0"><gpu><xgmi target="0000:03:00.0" count="2"/></gpu></pci>
<pci busid="0000:85:00.0" class="0x020000"><nic><net name="ionic_1" speed="200000" port="1"/></nic></pci>
</cpu>
</system>
